//! What a port supplies: facts about the machine, and no policy.

mod backend;
mod context;
mod heaps;
mod platform;

pub use backend::{Backend, OwnerStore};
pub use context::{Context, Request, ScopeState};
pub use heaps::{Padded, Plain};
pub use platform::{KillsDeferred, Platform};
