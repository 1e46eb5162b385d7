//! The hooks on Linux.

use std::cell::Cell;
use std::ffi::{OsString, c_void};
use std::hint::black_box;
use std::mem::ManuallyDrop;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use heapledger_linux::{ExitHook, on_fork, stay_loaded};
pub use heapledger_linux::{Mmap as Pages, cpu_id, now, relax};

use crate::cache;
use crate::process::{LEDGER, Process, Thread};

type Fork = heapledger_core::Fork<'static, Process, Pages, Process>;

static THREAD_EXIT: ExitHook = ExitHook::new(end_thread);
static WATCHING_FORKS: AtomicBool = AtomicBool::new(false);

#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = on_load;

thread_local! {
    // `ManuallyDrop` keeps it free of a destructor, whose registration would allocate.
    static FORK: Cell<Option<ManuallyDrop<Fork>>> = const { Cell::new(None) };
}

/// Arranges for the ledger to hear when the process forks.
pub fn watch_forks() {
    // The first charge registers. Handlers registered later prepare earlier, so few run while
    // the ledger is locked.
    // Threads that race here all register, since none may take a lock before one has.
    if !WATCHING_FORKS.load(Relaxed) && on_fork(before_fork, in_parent, in_child) {
        WATCHING_FORKS.store(true, Relaxed);
    }
}

/// Arranges for the ledger to hear when this thread ends. Returns whether it will.
pub fn watch_thread() -> bool {
    // A C linker would leave it behind in a static library, if nothing referred to it.
    black_box(&ON_LOAD);
    THREAD_EXIT.arm()
}

/// Threads run a shared library's code after their last call into it: the exit hook, jemalloc's,
/// and the monitor. So it must stay, and that is settled now, since an allocator must not wait for
/// the loader's lock. An earlier constructor may have set a limit on `malloc`.
extern "C" fn on_load() {
    LEDGER.without_refusals(|| {
        stay_loaded();
        let is_yes = |value: OsString| !matches!(value.as_encoded_bytes().trim_ascii(), b"" | b"0");
        if std::env::var_os("HEAPLEDGER_NO_CACHE").is_some_and(is_yes) {
            cache::turn_off();
        }
    });
}

extern "C" fn end_thread(_: *mut c_void) {
    Thread::end();
}

extern "C" fn before_fork() {
    FORK.set(FORK.take().or_else(|| Some(ManuallyDrop::new(LEDGER.prepare_fork()))));
}

extern "C" fn in_parent() {
    drop(FORK.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    if let Some(fork) = FORK.take() {
        // SAFETY: this runs only in a child of `fork`, which has no other thread.
        unsafe { ManuallyDrop::into_inner(fork).resume_in_child() };
        cache::forget_other_threads();
    }
}
