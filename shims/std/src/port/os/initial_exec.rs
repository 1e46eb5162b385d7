//! Each thread's state, where a replacement of `malloc` can reach it.
//!
//! In a shared library, `thread_local!` asks the dynamic loader for its address, and the loader may
//! call `malloc` to answer. The initial-exec model adds an offset to the thread pointer instead.
//! Stable Rust cannot choose a model, so the variable and its address are written in assembly.

use std::arch::{asm, global_asm};

use crate::process::Thread;

// It starts as zero bits, which are a new `Thread`.
global_asm!(
    ".pushsection .tbss.heapledger_thread, \"awT\", @nobits",
    ".globl heapledger_thread",
    ".hidden heapledger_thread",
    ".type heapledger_thread, @tls_object",
    ".size heapledger_thread, {size}",
    ".balign {align}",
    "heapledger_thread: .zero {size}",
    ".popsection",
    size = const size_of::<Thread>(),
    align = const align_of::<Thread>(),
);

/// The running thread's state, which is valid for as long as that thread runs.
#[inline(always)]
pub fn this_thread() -> *const Thread {
    let thread;
    // SAFETY: this is the ABI's sequence. It reads only what is constant for the thread.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!(
            "mov {thread}, qword ptr fs:[0]",
            "add {thread}, qword ptr [rip + heapledger_thread@GOTTPOFF]",
            thread = out(reg) thread,
            options(pure, nomem, nostack),
        );
        #[cfg(target_arch = "aarch64")]
        asm!(
            "adrp {offset}, :gottprel:heapledger_thread",
            "ldr {offset}, [{offset}, :gottprel_lo12:heapledger_thread]",
            "mrs {thread}, tpidr_el0",
            "add {thread}, {thread}, {offset}",
            thread = out(reg) thread,
            offset = out(reg) _,
            options(pure, nomem, nostack, preserves_flags),
        );
    }
    thread
}
