//! What it takes to stand in for the `malloc` that glibc, its loader and libgcc were written for.

mod fork;
mod library;
mod rebind;

pub use fork::register_fork_handlers;
#[cfg(preload)]
pub use library::Library;
#[cfg(preload)]
pub use rebind::rebind_libc;
pub use rebind::rebind_unwinder;
