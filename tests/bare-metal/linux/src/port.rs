//! All that heapledger needs from Linux on x86-64.

use core::arch::asm;
use core::panic::PanicInfo;

use heapledger_core::{Batched, Context, Hooks, Ledger, Owners, Platform};

const CPUS: usize = 8;

/// Room for 256 live trackers, and for 768 more that have exited and left frames behind.
type Storage = Batched<256, CPUS, CPUS, Owners<1024>, Linux>;
pub type LinuxLedger = Ledger<Linux, Storage>;
pub type Tracker = heapledger_core::Tracker<'static, Linux, Storage>;
pub type Scope = heapledger_core::Scope<'static, Linux, Storage>;

pub static LEDGER: LinuxLedger = Ledger::new();

/// The ledger's data for one CPU.
#[repr(align(64))]
struct Cpu(Context);

static PER_CPU: [Cpu; CPUS] = [const { Cpu(Context::new()) }; CPUS];

unsafe extern "C" {
    /// Per-CPU variables, whose addresses are offsets from `gs`.
    static cpu_number: u32;
    static __preempt_count: u32;
    safe fn hl_kill_owner(id: u32);
    safe fn hl_bug() -> !;
}

macro_rules! this_cpu_read {
    ($variable:ident) => {{
        let value: u32;
        // SAFETY: this reads the running CPU's copy. It is not `nomem`, so the compiler reuses the
        // value only until memory may have changed, as it may when interrupts are masked.
        unsafe {
            asm!("mov {:e}, gs:[{}]", out(reg) value, sym $variable, options(pure, readonly, nostack))
        };
        value
    }};
}

pub struct Linux {
    /// Gives each ledger's platform an address of its own.
    _identity: u8,
}

// SAFETY: each CPU has its own context, and is neither interrupted nor switched while it uses it.
// The module's hooks ignore NMIs. Only `LEDGER` is given the contexts.
unsafe impl Platform for Linux {
    const NEW: Self = Self { _identity: 0 };

    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        let flags: usize;
        // SAFETY: masking interrupts breaks nothing. Without `nomem`, it is a compiler fence too.
        unsafe { asm!("pushfq", "pop {}", "cli", out(reg) flags) };
        let cpu: Option<&Cpu> = PER_CPU.get(this_cpu_read!(cpu_number) as usize);
        let result: R = f(cpu.filter(|_| core::ptr::eq(self, LEDGER.platform())).map(|cpu| &cpu.0));
        // SAFETY: this enables them only if they were enabled before.
        unsafe { asm!("push {}", "popfq", in(reg) flags) };
        result
    }

    #[inline]
    fn cpu_id(&self) -> Option<usize> {
        Some(this_cpu_read!(cpu_number) as usize)
    }

    /// The depth of hard interrupts and NMIs. With `PREEMPT_RT`, soft ones run in threads.
    #[inline]
    fn interrupt_level(&self) -> u8 {
        (this_cpu_read!(__preempt_count) >> 16) as u8
    }
}

impl Hooks for Linux {
    fn notify_victim(id: u32) {
        hl_kill_owner(id);
    }
}

#[panic_handler]
fn panic(_: &PanicInfo) -> ! {
    hl_bug()
}
