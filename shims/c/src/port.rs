//! The firmware's side, as `include/heapledger_port.h` declares it, and the lock.

use core::cell::Cell;
use core::ffi::c_void;
use core::panic::PanicInfo;

use heapledger_core::{Context, Platform, Tag};

use crate::{LEDGER, Locked, SLOTS};

unsafe extern "C" {
    safe fn heapledger_port_lock() -> usize;
    fn heapledger_port_unlock(state: usize);
    pub safe fn heapledger_port_interrupt_level() -> u8;
    pub safe fn heapledger_port_most_cost(size: usize) -> usize;
    pub fn heapledger_port_alloc(size: usize, owner: u16) -> *mut c_void;
    pub fn heapledger_port_cost(block: *const c_void) -> usize;
    pub fn heapledger_port_free(block: *mut c_void) -> u16;
    safe fn heapledger_port_abort() -> !;

    pub fn heapledger_port_usable_size(block: *const c_void) -> usize;
    pub fn heapledger_port_shrink(block: *mut c_void, size: usize);
    pub fn heapledger_port_alloc_aligned(size: usize, align: usize, owner: u16) -> *mut c_void;
}

/// A tag as the port keeps it. The build checks that every tag fits.
pub fn to_owner(tag: Tag) -> u16 {
    u32::from(tag) as u16
}

pub fn from_owner(owner: u16) -> Tag {
    u32::from(owner).into()
}

/// A value that only the holder of the lock reaches.
pub struct Guarded<T>(T);

// SAFETY: the only safe way to the value takes proof of the lock, and lends the value for no longer.
// `IS_LOCKED` is also read without the lock, on the one core that writes it.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn get<'l>(&'l self, _: &'l Locked<'_>) -> &'l T {
        &self.0
    }

    pub const fn as_ptr(&self) -> *const T {
        &self.0
    }
}

impl<T> Guarded<[T; SLOTS]> {
    /// The item of one tracker. A damaged tag gets the root's.
    #[inline(always)]
    pub fn of<'l>(&'l self, ledger: &'l Locked<'_>, tag: Tag) -> &'l T {
        let all: &[T; SLOTS] = self.get(ledger);
        all.get(u32::from(tag) as usize).unwrap_or(&all[0])
    }
}

/// Whether the port's lock is held. It is set only under the lock, so code that finds it set has the lock.
static IS_LOCKED: Guarded<Cell<bool>> = Guarded::new(Cell::new(false));

/// Whether the running code holds the lock, as the hook for victims does.
#[inline(always)]
pub fn is_locked() -> bool {
    IS_LOCKED.0.get()
}

/// What the firmware returned on taking its lock, or `None` if the running code held the lock already.
/// So the port's lock need not nest.
struct Lock(Option<usize>);

impl Lock {
    #[inline(always)]
    fn take_inline() -> Self {
        if is_locked() {
            return Self(None);
        }
        let state: usize = heapledger_port_lock();
        IS_LOCKED.0.set(true);
        Self(Some(state))
    }

    /// # Safety
    /// Every lock that was taken since this one has been given back.
    #[inline(always)]
    unsafe fn give_back_inline(self) {
        if let Some(state) = self.0 {
            IS_LOCKED.0.set(false);
            // SAFETY: the firmware gave this state.
            unsafe { heapledger_port_unlock(state) };
        }
    }

    #[inline(never)]
    fn take() -> Self {
        Self::take_inline()
    }

    /// # Safety
    /// As for [`Self::give_back_inline`].
    #[inline(never)]
    unsafe fn give_back(self) {
        // SAFETY: the contracts are the same.
        unsafe { self.give_back_inline() }
    }
}

/// Runs `f` under the port's lock.
#[inline(always)]
pub fn locked<R>(f: impl FnOnce(&Locked<'_>) -> R) -> R {
    LEDGER.exclusively(f)
}

/// [`locked`] for `malloc` and `free`, in fewer instructions and more flash.
#[inline(always)]
pub fn locked_inline<R>(f: impl FnOnce(&Locked<'_>) -> R) -> R {
    let lock: Lock = Lock::take_inline();
    // SAFETY: the lock is held until `f` has returned.
    let result: R = f(&unsafe { LEDGER.assume_exclusive() });
    // SAFETY: `f` has given back each lock that it took.
    unsafe { lock.give_back_inline() };
    result
}

/// The firmware, as the core sees it.
pub struct Port;

// SAFETY: the port's lock shuts out every other user of the ledger.
unsafe impl Platform for Port {
    const NEW: Self = Self;
    const IS_EXCLUSIVE: bool = true;

    /// There is no context, since [`tasks`](crate::tasks) keeps the scopes.
    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        let lock: Lock = Lock::take();
        let result: R = f(None);
        // SAFETY: `f` has given back each lock that it took.
        unsafe { lock.give_back() };
        result
    }

    fn cpu_id(&self) -> Option<usize> {
        None
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    heapledger_port_abort()
}
