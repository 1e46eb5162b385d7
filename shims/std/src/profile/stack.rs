//! Capturing a call stack, inside the allocator.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::libraries::{self, Fingerprints};

/// The most frames that are kept of a stack, from the innermost.
const MAX_FRAMES: usize = 128;

// The unwinder may take libgcc's lock, or the loader's, and a child of `fork` would inherit that.
// So a `fork` waits for the threads that are unwinding, and no other begins meanwhile. Each side
// raises its own count and then reads the other's, which needs SeqCst.
static UNWINDING: AtomicUsize = AtomicUsize::new(0);
static FORKING: AtomicUsize = AtomicUsize::new(0);

/// A return address, and the fingerprint of its library.
pub type Return = (usize, u32);

/// The calls that a thread was in, innermost first.
#[derive(Clone, Copy, Hash)]
pub struct CallStack {
    /// Return addresses, and then zeros.
    addresses: [usize; MAX_FRAMES],
    /// Of the library that had each address then.
    fingerprints: [u32; MAX_FRAMES],
}

impl CallStack {
    /// Readies the process for [`capture`](Self::capture). Call it once.
    pub fn prepare() {
        libraries::prepare();
        #[cfg(target_os = "linux")]
        heapledger_linux::on_fork(forks::before, forks::in_parent, forks::in_child);
    }

    /// This thread's stack, or an empty one during a `fork`.
    pub fn capture() -> Self {
        let mut stack = Self { addresses: [0; MAX_FRAMES], fingerprints: [0; MAX_FRAMES] };
        UNWINDING.fetch_add(1, SeqCst);
        if FORKING.load(SeqCst) == 0 {
            let mut places = stack.addresses.iter_mut().zip(&mut stack.fingerprints);
            let mut fingerprints = Fingerprints::default();
            // The `trace` that locks would deadlock against a thread that allocates under that lock.
            // SAFETY: the system's unwinder may be used by several threads at once. On 32-bit
            // Windows it may not, and there this call takes a lock of its own. The code of a frame
            // on this thread's stack is loaded.
            unsafe {
                backtrace::trace_unsynchronized(|frame| {
                    let Some((address, fingerprint)) = places.next() else { return false };
                    *address = frame.ip().addr();
                    *fingerprint = fingerprints.at(address.wrapping_sub(1));
                    true
                });
            }
        }
        UNWINDING.fetch_sub(1, SeqCst);
        stack
    }

    pub fn frames(&self) -> impl Iterator<Item = Return> {
        self.addresses.into_iter().zip(self.fingerprints).take_while(|&(address, _)| address != 0)
    }
}

#[cfg(target_os = "linux")]
mod forks {
    use super::{FORKING, SeqCst, UNWINDING};

    /// About a second. A signal handler that forks may have interrupted its own thread's unwinding.
    const ATTEMPTS: u32 = 190;

    pub extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        (0..ATTEMPTS).take_while(|_| UNWINDING.load(SeqCst) != 0).for_each(crate::os::relax);
    }

    pub extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }

    pub extern "C" fn in_child() {
        UNWINDING.store(0, SeqCst);
        FORKING.store(0, SeqCst);
    }
}
