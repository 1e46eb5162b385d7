//! The firmware's side, as `include/heapledger_port.h` declares it.

use core::cell::Cell;
use core::ffi::c_void;
use core::panic::PanicInfo;

use heapledger_core::{Context, Hooks, Platform};

use crate::LEDGER;
use crate::tasks::TaskScope;
use crate::trackers::Handle;

unsafe extern "C" {
    safe fn heapledger_port_lock() -> usize;
    fn heapledger_port_unlock(state: usize);
    safe fn heapledger_port_interrupt_level() -> u8;
    pub safe fn heapledger_port_most_cost(size: usize) -> usize;
    pub fn heapledger_port_alloc(size: usize, owner: u16) -> *mut c_void;
    pub fn heapledger_port_cost(block: *const c_void) -> usize;
    pub fn heapledger_port_free(block: *mut c_void) -> u16;
    safe fn heapledger_port_abort() -> !;
}

/// Runs `f` under the port's lock.
#[inline(always)]
pub fn locked<R>(f: impl FnOnce() -> R) -> R {
    LEDGER.platform().defer_kills();
    let result: R = f();
    LEDGER.platform().allow_kills();
    result
}

/// The state of the one core.
pub struct Port {
    context: Context,
    /// How often the running code has taken the lock. Only the first time reaches the firmware.
    nesting: Cell<usize>,
    /// What the firmware returned then.
    lock_state: Cell<usize>,
    /// The running task's, or null before the first task.
    pub running: Cell<*const TaskScope>,
    pub on_victim: Cell<Option<unsafe extern "C" fn(Handle)>>,
}

// SAFETY: the fields are used only under the port's lock, or where the scheduler shuts out as much.
unsafe impl Sync for Port {}

// SAFETY: so is the ledger, which that makes exclusive.
unsafe impl Platform for Port {
    const NEW: Self = Self {
        context: Context::new(),
        nesting: Cell::new(0),
        lock_state: Cell::new(0),
        running: Cell::new(core::ptr::null()),
        on_victim: Cell::new(None),
    };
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

    /// The lock keeps the scheduler out, so it defers kills too. Code that finds the nesting above
    /// 0 is the holder, since nothing else that calls the library runs while the lock is held.
    #[inline(never)]
    fn defer_kills(&self) {
        if self.nesting.get() == 0 {
            self.lock_state.set(heapledger_port_lock());
        }
        self.nesting.set(self.nesting.get() + 1);
    }

    #[inline(never)]
    fn allow_kills(&self) {
        self.nesting.set(self.nesting.get() - 1);
        if self.nesting.get() == 0 {
            // SAFETY: `defer_kills` took the lock, and was given this state.
            unsafe { heapledger_port_unlock(self.lock_state.get()) };
        }
    }
}

impl Hooks for Port {
    fn notify_victim(id: u32) {
        if let Some(notify) = LEDGER.platform().on_victim.get() {
            // SAFETY: the ledger has a handle on the victim during this call.
            unsafe { notify(Handle::of(id)) };
        }
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    heapledger_port_abort()
}
