//! What the process's ledger needs from the operating system.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "plain.rs")]
mod hooks;

// A replacement of `malloc` cannot use an ordinary thread-local.
#[cfg_attr(
    all(
        feature = "interposer",
        target_os = "linux",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64")
    ),
    path = "initial_exec.rs"
)]
mod local;

pub use hooks::{Pages, cpu_id, now, relax, watch_forks, watch_thread};
pub use local::this_thread;

/// Tells a child of `fork` from its parent. WebAssembly has no processes, and `std` panics there.
pub fn process_id() -> u32 {
    if cfg!(target_family = "wasm") { 0 } else { std::process::id() }
}
