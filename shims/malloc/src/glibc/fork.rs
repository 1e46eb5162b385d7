//! Keeping `fork` from hanging. `start.rs` says why the heap must start before these calls.

use std::ffi::{c_char, c_int, c_void};
use std::mem::transmute;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::Duration;

use heapledger_linux::{now, without_cancellation};
use libc::{FILE, pthread_key_t};

use crate::{reentry, start};

type Handler = Option<unsafe extern "C" fn()>;
type Destructor = Option<unsafe extern "C" fn(*mut c_void)>;

#[derive(Clone, Copy)]
struct Handlers {
    prepare: Handler,
    parent: Handler,
    child: Handler,
}

/// Those of jemalloc and of the ledger, in their order of registration.
static HEAPS_OWN: [OnceLock<Handlers>; 2] = [const { OnceLock::new() }; 2];
/// Relaxed: it is set as the heap starts, while there is one thread.
static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

/// When the last `fork` began, and before when the next should not, in microseconds. Relaxed: they
/// decide only how long to pause.
static FORK_BEGAN: AtomicU64 = AtomicU64::new(0);
static NEXT_FORK: AtomicU64 = AtomicU64::new(0);
const LONGEST_PAUSE_IN_MICROS: u64 = 1000;

unsafe extern "C" {
    /// glibc's other name for `pthread_key_create`.
    fn __pthread_key_create(key: *mut pthread_key_t, destructor: Destructor) -> c_int;
    /// glibc's other name for `popen`.
    fn _IO_popen(command: *const c_char, mode: *const c_char) -> *mut FILE;
    fn _IO_list_lock();
    fn _IO_list_unlock();
    fn _IO_list_resetlock();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_key_create(key: *mut pthread_key_t, destructor: Destructor) -> c_int {
    start::ensure();
    // SAFETY: the contracts are the same.
    unsafe { __pthread_key_create(key, destructor) }
}

/// `popen` allocates under the lock of its list of pipes. A recent `fork` takes that lock
/// after [`prepare`] has locked the heap. Both lock the list of streams first, and so take turns.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> *mut FILE {
    let mut pipe: *mut FILE = std::ptr::null_mut();
    // SAFETY: the contracts are the same. The lock is recursive, and `popen` takes it too.
    without_cancellation(|| unsafe {
        _IO_list_lock();
        pipe = _IO_popen(command, mode);
        _IO_list_unlock();
    });
    pipe
}

/// Each library has its own copy of `pthread_atfork`, which calls this.
///
/// glibc grows its list of handlers under a lock that `fork` takes again after [`prepare`]. So that
/// list gets emergency blocks, which need none of the heap's locks.
#[unsafe(no_mangle)]
unsafe extern "C" fn __register_atfork(
    prepare: Handler,
    parent: Handler,
    child: Handler,
    library: *mut c_void,
) -> c_int {
    type Register = unsafe extern "C" fn(Handler, Handler, Handler, *mut c_void) -> c_int;
    static NEXT: OnceLock<Option<Register>> = OnceLock::new();
    start::ensure();
    let handlers = Handlers { prepare, parent, child };
    if !IS_REGISTERED.load(Relaxed) && HEAPS_OWN.iter().any(|place| place.set(handlers).is_ok()) {
        return 0;
    }
    // SAFETY: the name is that of a function with this signature, whose contract is the same.
    unsafe {
        let find = || libc::dlsym(libc::RTLD_NEXT, c"__register_atfork".as_ptr());
        let next = NEXT.get_or_init(|| transmute::<*mut c_void, Option<Register>>(find()));
        let Some(register) = next else { return libc::ENOMEM };
        reentry::as_if_nested(true, || register(prepare, parent, child, library))
    }
}

/// Registers the handlers that the heap has asked for while it started, as one.
pub fn register_fork_handlers() {
    IS_REGISTERED.store(true, Relaxed);
    // SAFETY: `fork` calls them in the order that they need.
    unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
}

fn heaps_own() -> impl DoubleEndedIterator<Item = &'static Handlers> {
    HEAPS_OWN.iter().filter_map(OnceLock::get)
}

/// Calls handlers, unless a signal handler is forking that has interrupted the heap, and so may
/// hold its locks. As with glibc's heap, the child is then whole if there is no other thread.
unsafe fn call(handlers: impl Iterator<Item = Handler>) {
    if !reentry::is_nested() {
        // SAFETY: the caller is at the point of a `fork` that they are for.
        handlers.flatten().for_each(|handler| unsafe { handler() });
    }
}

/// The list of streams is locked before the heap, as it is for glibc's own heap. `fork` would take
/// that lock, which is recursive, only after its handlers. That would close this circle:
///
/// | Thread in | Holds | Waits for |
/// |---|---|---|
/// | `getline` | A stream | The heap |
/// | `fflush(NULL)` | The list | That stream |
/// | `fork` | The heap | The list |
unsafe extern "C" fn prepare() {
    pause_between_forks();
    let streams: Handler = Some(_IO_list_lock);
    // SAFETY: a `fork` is about to happen.
    unsafe { call([streams].into_iter().chain(heaps_own().rev().map(|own| own.prepare))) }
}

unsafe extern "C" fn in_parent() {
    let streams: Handler = Some(_IO_list_unlock);
    // SAFETY: this thread has prepared.
    unsafe { call(heaps_own().map(|own| own.parent).chain([streams])) };
    let ended: u64 = now().as_micros() as u64;
    let took: u64 = ended.saturating_sub(FORK_BEGAN.load(Relaxed));
    NEXT_FORK.store(ended + took.min(LONGEST_PAUSE_IN_MICROS), Relaxed);
}

/// Leaves the heap unlocked for as long as the last `fork` held it. The ledger's locks have no
/// queue, so a thread that forks in a loop would otherwise starve every other.
fn pause_between_forks() {
    let left: u64 = NEXT_FORK.load(Relaxed).saturating_sub(now().as_micros() as u64);
    if left > 0 {
        let pause = Duration::from_micros(left.min(LONGEST_PAUSE_IN_MICROS));
        without_cancellation(|| thread::sleep(pause));
    }
    FORK_BEGAN.store(now().as_micros() as u64, Relaxed);
}

unsafe extern "C" fn in_child() {
    let streams: Handler = Some(_IO_list_resetlock);
    // SAFETY: this thread has prepared, and is the only one.
    unsafe { call(heaps_own().map(|own| own.child).chain([streams])) }
}
