//! No safe trait or safe wrapper can break the allocator: by panicking, by being stacked on another,
//! or by being shared between threads or ledgers. These tests use only the public API.

mod panics;
mod sharing;
mod wrappers;

use std::process::{Command, Output};

use heapledger::Tracked;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

/// Runs `body` in a process of its own, which runs only the calling test and has backtraces on.
fn in_child(body: impl FnOnce()) -> Output {
    const IS_CHILD: &str = "SAFE_CODE_IS_CHILD";
    if std::env::var_os(IS_CHILD).is_some() {
        body();
        std::process::exit(0);
    }
    Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
        .envs([(IS_CHILD, "1"), ("RUST_BACKTRACE", "1")])
        .output()
        .unwrap()
}
