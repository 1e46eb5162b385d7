//! Looking does no harm, and trusts no path. These tests change the whole process, so they take turns.

mod dumps;
mod room;
mod symbols;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs};

use heapledger::{Tracked, profile, root};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

/// A test's turn, during which a profile is recorded.
struct Turn {
    _guard: MutexGuard<'static, ()>,
}

impl Turn {
    fn sampling_every(interval: u32) -> Self {
        static TURN: Mutex<()> = Mutex::new(());
        let guard = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        profile::start(profile::Options { interval, ..profile::Options::default() }).unwrap();
        Self { _guard: guard }
    }

    fn take() -> Self {
        Self::sampling_every(profile::Options::default().interval)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        root().set_limit(None);
        profile::stop();
    }
}

/// Runs `look` with `room` bytes left below the root's limit, and checks that it stays below.
fn within<R>(room: usize, look: impl FnOnce() -> R) -> R {
    let limit = root().used_exact() + room;
    root().set_limit(Some(limit));
    root().reset_peak();
    let seen = look();
    root().set_limit(None);
    assert!(root().peak() <= limit, "it took {} B of {room}", root().peak() + room - limit);
    seen
}

/// Makes an empty folder the current one.
fn enter(name: &str) -> PathBuf {
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("looking").join(name);
    _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    env::set_current_dir(&folder).unwrap();
    folder.canonicalize().unwrap()
}
