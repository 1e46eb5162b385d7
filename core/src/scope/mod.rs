//! What a program holds: the ledger, handles on its trackers, and scopes.

mod ambient;
mod builder;
mod charge;
mod checkpoint;
#[cfg(not(loom))]
mod fork;
mod future;
mod ledger;
mod parked;
mod switch;
mod terms;
mod tracker;
mod victim;

pub use builder::Builder;
pub use charge::{Charge, Tag};
#[cfg(not(loom))]
pub use fork::Fork;
pub use future::{Run, Scoped};
pub use ledger::{Ledger, OwnerMap, Sealed, Storage};
pub(crate) use parked::{Parked, repeat_despite_panic};
pub use switch::Scope;
pub use terms::Terms;
pub use tracker::Tracker;
pub(crate) use victim::{GRACE, Rank, Search};
