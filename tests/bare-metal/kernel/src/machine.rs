//! QEMU's `virt` machine in M-mode: boot, interrupts, the timer, the console and power.

use core::arch::{asm, global_asm};
use core::fmt::{self, Write};
use core::panic::PanicInfo;

pub const HARTS: usize = 4;

const UART: *mut u8 = 0x1000_0000 as _;
const MTIME: *const u64 = 0x200_bff8 as _;
const MTIMECMP: *mut u64 = 0x200_4000 as _;
const POWER: *mut u32 = 0x10_0000 as _;
const TICKS_PER_MICROSECOND: u64 = 10;
/// The bit of `mstatus` that enables interrupts.
const MIE: usize = 1 << 3;
/// The timer's bit in `mie` and `mip`.
const TIMER: usize = 1 << 7;

// Every hart enters here with interrupts masked, and calls `kernel_main(hart)` once hart 0 has
// cleared the statics.
global_asm!(
    ".section .text.start
    .global _start
    _start:
        csrr a0, mhartid
        li tp, 0
        addi t0, a0, 1
        slli t0, t0, {stack_bits}
        la sp, boot_stacks
        add sp, sp, t0
        la t2, bss_is_clear
        bnez a0, 3f
        la t0, bss_start
        la t1, bss_end
    2:  sd zero, (t0)
        addi t0, t0, 8
        bltu t0, t1, 2b
        fence w, w
        sd t2, (t2)
    3:  ld t0, (t2)
        beqz t0, 3b
        fence r, rw
        tail kernel_main
    .data
    .balign 8
    bss_is_clear: .dword 0
    .bss
    .balign 16
    boot_stacks: .zero {harts} << {stack_bits}
    .text",
    harts = const HARTS,
    stack_bits = const 16,
);

/// Reads a control register.
#[macro_export]
macro_rules! csr {
    ($name:literal) => {{
        let value: usize;
        // SAFETY: reading these registers has no effect.
        unsafe { core::arch::asm!(concat!("csrr {}, ", $name), out(reg) value, options(nostack)) };
        value
    }};
}

/// Runs `f` with this hart's interrupts masked. Calls may nest.
#[inline(always)]
pub fn without_interrupts<R>(f: impl FnOnce() -> R) -> R {
    let status: usize;
    // SAFETY: masking interrupts breaks nothing. Without `nomem`, it is a compiler fence too.
    unsafe { asm!("csrrci {}, mstatus, {}", out(reg) status, const MIE, options(nostack)) };
    let result = f();
    // SAFETY: this enables them only if they were enabled before.
    unsafe { asm!("csrs mstatus, {}", in(reg) status & MIE, options(nostack)) };
    result
}

/// Makes this hart's timer fire that many microseconds from now.
pub fn set_timer(microseconds: u64) {
    let hart = csr!("mhartid");
    // SAFETY: these are the timer's registers, and each hart writes only its own. Only tasks run
    // with interrupts enabled, and they have a trap handler.
    unsafe {
        let due = MTIME.read_volatile() + microseconds * TICKS_PER_MICROSECOND;
        MTIMECMP.add(hart).write_volatile(due);
        asm!("csrs mie, {}", in(reg) TIMER, options(nostack));
    }
}

/// Sleeps until the timer fires. In a task, its handler has run on return.
pub fn wait_for_timer() {
    without_interrupts(|| {
        while csr!("mip") & TIMER == 0 {
            // SAFETY: it only waits.
            unsafe { asm!("wfi", options(nomem, nostack)) };
        }
    });
}

/// Whether the caller is a task that can be preempted.
pub fn interrupts_are_enabled() -> bool {
    csr!("mstatus") & MIE != 0
}

/// A spin lock that handlers may take too.
pub struct Lock<T>(spin::Mutex<T>);

impl<T> Lock<T> {
    pub const fn new(value: T) -> Self {
        Self(spin::Mutex::new(value))
    }

    pub fn with<R>(&self, f: impl FnOnce(&mut T) -> R) -> R {
        without_interrupts(|| f(&mut self.0.lock()))
    }
}

pub struct Console;

impl Write for Console {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        // SAFETY: this is the UART's data register, and QEMU's is never full.
        text.bytes().for_each(|byte| unsafe { UART.write_volatile(byte) });
        Ok(())
    }
}

#[macro_export]
macro_rules! println {
    ($($text:tt)*) => {{
        use core::fmt::Write;
        let _ = writeln!($crate::machine::Console, $($text)*);
    }};
}

/// Ends QEMU with an exit status.
pub fn power_off(status: u16) -> ! {
    let command = if status == 0 { 0x5555 } else { u32::from(status) << 16 | 0x3333 };
    loop {
        // SAFETY: this is the test device's register.
        unsafe { POWER.write_volatile(command) };
    }
}

#[panic_handler]
fn panic(info: &PanicInfo) -> ! {
    // Only the first hart to fail speaks.
    static FIRST: Lock<()> = Lock::new(());
    FIRST.with(|()| {
        println!("hart {} {info}", csr!("mhartid"));
        power_off(1)
    })
}
