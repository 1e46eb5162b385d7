//! All that heapledger needs from this kernel.

use core::arch::asm;
use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use heapledger_core::{Batched, Context, Hooks, Ledger, Plain, Platform, Tracked};
#[cfg(feature = "intercept")]
use heapledger_core::{Overrun, Remedy};

use crate::heap::Heap;
use crate::machine::{HARTS, without_interrupts};

pub struct Kernel {
    /// Gives each ledger's platform an address of its own.
    _identity: u8,
}

// SAFETY: each hart has its own context, and is neither interrupted nor switched while it uses it.
// Only `LEDGER` is given the contexts.
unsafe impl Platform for Kernel {
    const NEW: Self = Self { _identity: 0 };

    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        let is_ours: bool = core::ptr::eq(self, LEDGER.platform());
        without_interrupts(|| f(this_hart().filter(|_| is_ours).map(|hart| &hart.context)))
    }

    #[inline]
    fn cpu_id(&self) -> Option<usize> {
        this_hart().map(|hart| hart.id)
    }

    #[inline]
    fn interrupt_level(&self) -> u8 {
        this_hart().map_or(0, |hart| hart.nesting.load(Relaxed))
    }
}

impl Hooks for Kernel {
    #[cfg(feature = "intercept")]
    fn overrun(overrun: &Overrun<'_>) -> Remedy {
        ON_OVERRUN.with(|policy| *policy)(overrun)
    }
}

/// What the kernel does about a forced request that does not fit.
#[cfg(feature = "intercept")]
pub static ON_OVERRUN: crate::machine::Lock<fn(&Overrun<'_>) -> Remedy> =
    crate::machine::Lock::new(|_| Remedy::Force);

/// Room for 32 trackers, and a table of leases for each hart.
type Storage = Batched<32, HARTS, HARTS, (), Kernel>;

pub static LEDGER: Ledger<Kernel, Storage> = Ledger::new();

#[global_allocator]
pub static HEAP: Tracked<Plain<Heap>, Ledger<Kernel, Storage>> =
    Tracked::with(&LEDGER, Plain(Heap));

pub type Tracker = heapledger_core::Tracker<'static, Kernel, Storage>;
pub type Scope = heapledger_core::Scope<'static, Kernel, Storage>;

/// The kernel's data for one hart, which `tp` points to.
#[repr(align(64))]
struct Hart {
    context: Context,
    id: usize,
    /// How many interrupt handlers it is in.
    nesting: AtomicU8,
}

static PER_HART: [Hart; HARTS] = [Hart::new(0), Hart::new(1), Hart::new(2), Hart::new(3)];

impl Hart {
    const fn new(id: usize) -> Self {
        Self { context: Context::new(), id, nesting: AtomicU8::new(0) }
    }
}

/// `None` until [`identify_hart`]. A task can migrate, so the answer holds only while interrupts
/// are masked.
#[inline(always)]
fn this_hart() -> Option<&'static Hart> {
    let hart: *const Hart;
    // SAFETY: `tp` is null or points into `PER_HART`. The reading is `pure` but not `nomem`, so the
    // compiler reuses it only until memory may have changed, as it may when interrupts are masked.
    unsafe {
        asm!("mv {}, tp", out(reg) hart, options(pure, readonly, nostack));
        hart.as_ref()
    }
}

/// Gives the running hart its own data. Until then, its charges go straight to the root.
pub fn identify_hart() {
    let hart = &PER_HART[crate::csr!("mhartid")];
    // SAFETY: the compiler does not use `tp`, and no two harts have one id.
    unsafe { asm!("mv tp, {}", in(reg) hart, options(nostack)) };
}

/// Runs an interrupt handler, which then sees nothing of the interrupted task's scope.
pub fn as_handler(handler: impl FnOnce()) {
    let nesting = &this_hart().expect("interrupts are enabled after `identify_hart`").nesting;
    let outer = nesting.load(Relaxed);
    nesting.store(outer + 1, Relaxed);
    handler();
    nesting.store(outer, Relaxed);
}
