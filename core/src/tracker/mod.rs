//! What a program holds: the ledger, handles on its trackers, scopes and charges.

mod builder;
mod charge;
mod checkpoint;
#[cfg(not(loom))]
mod fork;
mod future;
mod handle;
#[cfg(feature = "intercept")]
mod intercept;
mod kills;
mod lazy_error;
mod ledger;
mod pause;
mod payer;
mod raw;
mod refusable;
mod scope;
mod sequence;
pub mod victim;

pub use builder::Builder;
pub use charge::{Charge, Tag};
#[cfg(not(loom))]
pub use fork::Fork;
pub use future::{Cancelled, Run, RunStrict, Scoped};
pub use handle::{Children, Tracker};
#[cfg(feature = "intercept")]
pub use intercept::OnDisk;
pub use lazy_error::LazyError;
pub use ledger::{Ledger, OwnerMap, Sealed, Storage};
pub use payer::{CurrentScope, NamedTracker, Payer};
pub use scope::Scope;
pub use sequence::Growth;
