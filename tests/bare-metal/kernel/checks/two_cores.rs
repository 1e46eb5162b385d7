//! Two cores that share a ledger without leases, as on an RP2040. Each takes blocks until a limit
//! that they share refuses one, so together they must get exactly that limit.

#![no_std]
#![no_main]

use core::arch::asm;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use heapledger_core::{Context, Fixed, Ledger, Platform, Tag};
use kernel::machine::power_off;
use kernel::{csr, println};

struct TwoCores([Context; 2]);

// SAFETY: a critical section shuts out handlers and the other core, and each core has its context.
unsafe impl Platform for TwoCores {
    const NEW: Self = Self([const { Context::new() }; 2]);
    const IS_EXCLUSIVE: bool = true;

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        critical_section::with(|_| f(self.0.get(core_id())))
    }

    fn cpu_id(&self) -> Option<usize> {
        Some(core_id())
    }
}

static LEDGER: Ledger<TwoCores, Fixed<8>> = Ledger::new();

const ROUNDS: usize = 20;
const LIMIT: usize = 20_000;

fn core_id() -> usize {
    csr!("mhartid")
}

/// What a HAL supplies: a lock between the cores that its holder may take again. This image never
/// enables interrupts, so it has none to mask.
struct SpinLock;
critical_section::set_impl!(SpinLock);

/// One more than the holder's id, or 0.
static HOLDER: AtomicUsize = AtomicUsize::new(0);

// SAFETY: one core at a time is the holder, until its outermost section ends.
unsafe impl critical_section::Impl for SpinLock {
    unsafe fn acquire() -> bool {
        let is_nested: bool = HOLDER.load(SeqCst) == core_id() + 1;
        while !is_nested && HOLDER.compare_exchange(0, core_id() + 1, SeqCst, SeqCst).is_err() {}
        is_nested
    }

    unsafe fn release(is_nested: bool) {
        if !is_nested {
            HOLDER.store(0, SeqCst);
        }
    }
}

/// Waits until the other core has come here as often.
fn meet() {
    static ARRIVALS: AtomicUsize = AtomicUsize::new(0);
    let both: usize = (ARRIVALS.fetch_add(1, SeqCst) + 1).next_multiple_of(2);
    while ARRIVALS.load(SeqCst) < both {}
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main(core: usize) -> ! {
    static GRANTED: AtomicUsize = AtomicUsize::new(0);
    LEDGER.root().set_limit(Some(LIMIT));
    let own = LEDGER.root().child("core").build().unwrap();
    for round in 1..=ROUNDS {
        meet();
        let (bytes, owner): (usize, Option<Tag>) = own.scope(|| {
            let grants = core::iter::from_fn(|| LEDGER.try_charge(1).ok());
            grants.fold((0, None), |(bytes, _), owner| (bytes + 1, Some(owner)))
        });
        GRANTED.fetch_add(bytes, SeqCst);
        meet();
        assert_eq!((own.used(), GRANTED.load(SeqCst)), (bytes, round * LIMIT));
        meet();
        LEDGER.credit(owner.unwrap_or_default(), bytes);
    }
    meet();
    if core == 0 {
        assert_eq!((LEDGER.root().used(), LEDGER.root().peak()), (0, LIMIT));
        println!("two cores passed");
        power_off(0)
    }
    loop {
        // SAFETY: it only waits.
        unsafe { asm!("wfi") };
    }
}
