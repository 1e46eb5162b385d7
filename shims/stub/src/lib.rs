//! A port of heapledger for firmware: one thread of execution, and its interrupt handlers.
//!
//! It needs only an implementation of [`critical_section`]. There is no CPU id, and with
//! [`Plain`](heapledger_core::Plain) as the backend there are no size classes.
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
pub trait Interrupts {
    /// See [`Platform::interrupt_level`].
    fn level() -> u8;
}

/// For a program whose interrupt handlers do not allocate.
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
pub struct Stub<I = NoHandlers> {
    context: Context,
    interrupts: PhantomData<fn() -> I>,
}

// SAFETY: a critical section excludes all other code and may nest. The context is a field of the
// platform, which is a field of its ledger.
unsafe impl<I: Interrupts> Platform for Stub<I> {
    const NEW: Self = Self { context: Context::new(), interrupts: PhantomData };

    #[inline]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        critical_section::with(|_| f(Some(&self.context)))
    }

    #[inline]
    fn cpu_id(&self) -> Option<usize> {
        None
    }

    #[inline]
    fn interrupt_level(&self) -> u8 {
        I::level()
    }
}
