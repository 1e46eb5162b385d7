//! Calls that arrive while their thread is already inside the heap.
//!
//! A signal handler that calls `exit` runs the program's destructors, which allocate and free. The
//! call that it interrupted may hold one of the ledger's locks, or jemalloc's. So a nested call
//! leaves both alone: it gets an [`emergency`](crate::emergency) block, and what it frees is leaked.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use heapledger::with_malloc_frame;

/// Whether the caller is beneath a call of [`marked`].
///
/// The mark is a place on the stack, and not a flag, since a handler may also leave by `longjmp`.
/// The next call from higher up the stack then clears it.
#[inline(always)]
pub fn is_nested() -> bool {
    with_malloc_frame(|frame| stack_pointer() < frame.get())
}

/// Runs `f`, which may take the heap's locks.
#[inline(always)]
pub fn marked<R>(f: impl FnOnce() -> R) -> R {
    marked_at(stack_pointer(), f)
}

/// [`marked`], unless the caller [`is_nested`]. It reads the stack pointer once, for the fast paths.
#[inline(always)]
pub fn marked_unless_nested<R>(f: impl FnOnce() -> R) -> Option<R> {
    let here: usize = stack_pointer();
    if with_malloc_frame(|frame| here < frame.get()) {
        return nested();
    }
    Some(marked_at(here, f))
}

/// Runs `f` so that its calls of the heap are all nested, or start out as not nested, on any stack.
#[cfg(target_env = "gnu")]
pub fn as_if_nested<R>(is_nested: bool, f: impl FnOnce() -> R) -> R {
    let outer: usize =
        with_malloc_frame(|frame| frame.replace(if is_nested { usize::MAX } else { 0 }));
    let result: R = f();
    with_malloc_frame(|frame| frame.set(outer));
    result
}

/// Being cold, it has the compiler lay the fast paths out for calls that are not nested.
#[cold]
fn nested<R>() -> Option<R> {
    None
}

#[inline(always)]
fn marked_at<R>(here: usize, f: impl FnOnce() -> R) -> R {
    with_malloc_frame(
        #[inline(always)]
        |frame| {
            frame.set(here);
            // The fences keep the locks between the two stores, as a handler on this thread sees them.
            compiler_fence(SeqCst);
            let result = f();
            compiler_fence(SeqCst);
            frame.set(0);
            result
        },
    )
}

/// Stacks grow downwards on both architectures.
#[inline(always)]
fn stack_pointer() -> usize {
    let pointer: usize;
    // SAFETY: it only copies a register.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mov {}, sp", out(reg) pointer, options(nomem, nostack, preserves_flags));
    }
    pointer
}
