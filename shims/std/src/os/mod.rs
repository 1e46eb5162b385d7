//! What the process's ledger needs from the operating system.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "plain.rs")]
mod hooks;

pub use hooks::{Pages, cpu_id, relax, watch_thread};
