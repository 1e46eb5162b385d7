//! Hints to the optimiser.

/// Marks the branch that calls this as rare, so that the compiler lays it out of the way and keeps
/// nothing in a register for it. With `inline(always)`, the call would vanish before it was noted.
#[cold]
#[inline]
pub fn unlikely() {
    super::sync::compiler_fence();
}

/// Returns `value`, so that the optimiser cannot tell where the result came from.
#[inline(always)]
pub fn opaque(mut value: usize) -> usize {
    #[cfg(any(
        target_arch = "x86",
        target_arch = "x86_64",
        target_arch = "arm",
        target_arch = "aarch64",
        target_arch = "riscv32",
        target_arch = "riscv64"
    ))]
    // SAFETY: the assembly is only a comment.
    unsafe {
        core::arch::asm!("/* {} */", inout(reg) value, options(nomem, nostack, preserves_flags));
        return value;
    }
    // SAFETY: the pointer comes from a local. A volatile read serves targets that have no `asm!`.
    #[allow(unreachable_code)]
    unsafe {
        (&raw mut value).read_volatile()
    }
}
