//! The firmware's side, as `include/heapledger_port.h` declares it, and the lock.

use core::cell::Cell;
use core::ffi::c_void;
use core::panic::PanicInfo;

use heapledger_core::{Context, Hooks, Platform, Tag};

use crate::trackers::Handle;
use crate::{LEDGER, Locked, SLOTS};

unsafe extern "C" {
    safe fn heapledger_port_lock() -> usize;
    fn heapledger_port_unlock(state: usize);
    safe fn heapledger_port_interrupt_level() -> u8;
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

// SAFETY: the only accessor takes proof of the lock, and lends the value for no longer.
unsafe impl<T> Sync for Guarded<T> {}

impl<T> Guarded<T> {
    pub const fn new(value: T) -> Self {
        Self(value)
    }

    #[inline(always)]
    pub fn get<'l>(&'l self, _: &'l Locked<'_>) -> &'l T {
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

/// The port's lock, with what the firmware returned on taking it.
pub struct Lock(usize);

impl Lock {
    /// Only the hook for victims calls the library with the lock held, and so need not take it.
    #[inline(never)]
    pub fn take() -> Self {
        Self(if Port::is_notifying() { 0 } else { heapledger_port_lock() })
    }

    /// # Safety
    /// The caller uses nothing that the lock guards until it takes the lock again.
    #[inline(never)]
    pub unsafe fn give_back(self) {
        if !Port::is_notifying() {
            // SAFETY: `take` was given this state.
            unsafe { heapledger_port_unlock(self.0) };
        }
    }
}

/// Runs `f` under the port's lock.
#[inline(always)]
pub fn locked<R>(f: impl FnOnce(&Locked<'_>) -> R) -> R {
    let lock: Lock = Lock::take();
    let result: R = LEDGER.exclusively(f);
    // SAFETY: `f` has returned.
    unsafe { lock.give_back() };
    result
}

/// The state of the one core.
pub struct Port {
    context: Context,
    is_notifying: Cell<bool>,
}

impl Port {
    /// Whether the running code is the hook for victims. The flag is set only under the lock, so no
    /// other code finds it set.
    #[inline(always)]
    pub fn is_notifying() -> bool {
        LEDGER.platform().is_notifying.get()
    }
}

// SAFETY: the fields are used only under the port's lock, or where the scheduler shuts out as much.
unsafe impl Sync for Port {}

// SAFETY: so is the ledger, which that makes exclusive.
unsafe impl Platform for Port {
    const NEW: Self = Self { context: Context::new(), is_notifying: Cell::new(false) };
    const IS_EXCLUSIVE: bool = true;

    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        f(Some(&self.context))
    }

    fn cpu_id(&self) -> Option<usize> {
        None
    }

    #[inline(always)]
    fn interrupt_level(&self) -> u8 {
        heapledger_port_interrupt_level()
    }
}

pub static ON_VICTIM: Guarded<Cell<Option<unsafe extern "C" fn(Handle)>>> =
    Guarded::new(Cell::new(None));

impl Hooks for Port {
    fn notify_victim(id: u32) {
        // Only `heapledger_checkpoint` chooses victims, and it holds the lock.
        if let Some(notify) = LEDGER.exclusively(|ledger| ON_VICTIM.get(ledger).get()) {
            let was_notifying: bool = LEDGER.platform().is_notifying.replace(true);
            // SAFETY: the ledger has a handle on the victim during this call.
            unsafe { notify(Handle::of(id.into())) };
            LEDGER.platform().is_notifying.set(was_notifying);
        }
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    heapledger_port_abort()
}
