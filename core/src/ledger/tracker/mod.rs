//! What a program holds: the ledger, handles on its trackers, scopes and charges.

mod builder;
mod cancel;
pub mod ceiling;
mod charge;
mod checkpoint;
mod figures;
mod future;
mod handle;
mod lazy_error;
mod ledger;
pub mod parking;
pub mod payer;
mod refusable;
mod scope;
pub mod sequence;
mod walk;

pub use builder::Builder;
pub use charge::{Charge, Tag};
pub use future::{Cancelled, Run, RunStrict, Scoped};
pub use handle::Tracker;
pub use lazy_error::LazyError;
pub use ledger::Ledger;
pub use scope::Scope;
pub use walk::{Children, Descendants};
