//! A port of heapledger for firmware: one thread of execution, and its interrupt handlers.
//!
//! It needs only an implementation of [`critical_section`]. There is no CPU id, and with
//! [`Plain`](heapledger_core::Plain) as the backend there are no size classes. On Cortex-M,
//! a handler's bytes are the root's with no further code; elsewhere, see [`Interrupts`].
//!
//! ```
//! use heapledger_core::{Fixed, Ledger, Plain, Tracked};
//! use heapledger_stub::Stub;
//! # use std::alloc::System as Heap;
//!
//! static LEDGER: Ledger<Stub, Fixed<8>> = Ledger::new();
//! #[global_allocator]
//! static HEAP: Tracked<Plain<Heap>, Ledger<Stub, Fixed<8>>> = Tracked::with(&LEDGER, Plain(Heap));
//!
//! fn main() -> Result<(), heapledger_core::Error> {
//!     let radio = LEDGER.root().child("radio").limit(2048).build()?;
//!     let packet = radio.scope(|| std::hint::black_box(vec![0u8; 100]));
//!     assert_eq!(radio.used(), 101); // with a one-byte tag
//!     drop(packet);
//!     assert_eq!(radio.used(), 0);
//!     Ok(())
//! }
//! ```

#![no_std]

use core::marker::PhantomData;

use heapledger_core::{Context, Platform};

/// Tells a handler from the task that it interrupted, so that its bytes are not the task's.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot tell an interrupt handler from a task on this target",
    note = "implement `Interrupts` for a type of your own and use `Stub<ThatType>`",
    note = "if no handler allocates, use `Stub<NoHandlers>`"
)]
pub trait Interrupts {
    /// See [`Platform::interrupt_level`]. It is called inside the allocator, so a panic aborts.
    fn level() -> u8;
}

/// Asks the processor, and is the default.
///
/// On Cortex-M the level is the number of the active exception. Under an OS and in WebAssembly
/// there are no handlers. Other processors cannot be asked, and there this does not implement
/// [`Interrupts`], so that a handler's bytes are never a task's by oversight.
pub struct Native;

#[cfg(cortex_m)]
impl Interrupts for Native {
    #[inline(always)]
    fn level() -> u8 {
        let exception: u32;
        // SAFETY: reading IPSR has no effect, and needs no privilege.
        unsafe {
            core::arch::asm!("mrs {}, IPSR", out(reg) exception, options(nomem, nostack, preserves_flags));
        }
        // The parts without compare-and-swap (Armv6-M) have at most 48 exceptions.
        if cfg!(target_has_atomic = "32") {
            exception.min(u8::MAX.into()) as u8
        } else {
            exception as u8
        }
    }
}

#[cfg(all(not(cortex_m), any(unix, windows, target_family = "wasm")))]
impl Interrupts for Native {
    #[inline]
    fn level() -> u8 {
        0
    }
}

/// For a program whose interrupt handlers do not use the ledger or its allocator.
pub struct NoHandlers;

impl Interrupts for NoHandlers {
    #[inline]
    fn level() -> u8 {
        0
    }
}

/// A platform with a single context.
///
/// Under an RTOS, call [`Ledger::swap_scope`](heapledger_core::Ledger::swap_scope) on each task
/// switch. Cores that run at the same time would share one scope, so they need a [`Platform`] with
/// a context each.
pub struct Stub<I = Native> {
    context: Context,
    interrupts: PhantomData<fn() -> I>,
}

// SAFETY: a critical section excludes all other code and may nest. The context is a field of the
// platform, which is a field of its ledger.
unsafe impl<I: Interrupts> Platform for Stub<I> {
    const NEW: Self = Self { context: Context::new(), interrupts: PhantomData };
    const IS_EXCLUSIVE: bool = true;

    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        critical_section::with(|_| f(Some(&self.context)))
    }

    #[inline]
    fn cpu_id(&self) -> Option<usize> {
        None
    }

    #[inline]
    fn interrupt_level(&self) -> u8 {
        level_or_abort::<I>()
    }
}

/// An allocator must not unwind, so the C ABI turns a panic into an abort.
#[inline(always)]
extern "C" fn level_or_abort<I: Interrupts>() -> u8 {
    I::level()
}
