//! A list of waiting futures. Its links live inside the futures, so waiting needs no heap.
//!
//! - **W1.** A [`Waiter`] is pinned, joins only one list, and leaves that list before it is dropped.
//! - **W2.** Each list has a lock, which its owner names. The list and its links are used only
//!   under that lock, so their atomics need no ordering.
//! - **W3.** A waker is a user's code. It is cloned, woken and dropped outside every lock, and if
//!   one waker panics the others are still woken.

use core::marker::PhantomPinned;
use core::pin::Pin;
use core::task::Waker;
use core::{mem, ptr};

use super::sync::{AtomicBool, AtomicPtr, Relaxed, Shared, empty, impl_empty};

/// One future's place in a list of [`Waiters`]. Under [`Waiters::set`], it is in the list exactly
/// while it has a waker.
pub struct Waiter<T = ()> {
    /// What else the list's owner keeps for the future.
    pub value: T,
    /// The waiter before this one. For the first waiter, it is the last.
    previous: AtomicPtr<Self>,
    next: AtomicPtr<Self>,
    waker: Shared<Option<Waker>>,
    is_listed: AtomicBool,
    _pinned: PhantomPinned,
}

impl<T> Waiter<T> {
    pub fn new(value: T) -> Self {
        let (previous, next, waker, is_listed) = (empty!(), empty!(), empty!(), empty!());
        Self { value, previous, next, waker, is_listed, _pinned: PhantomPinned }
    }

    /// The waiter after this one.
    ///
    /// # Safety
    /// This waiter is in its list, whose lock the caller holds for as long as it uses the result (W2).
    pub unsafe fn next(&self) -> Option<&Self> {
        // SAFETY: a waiter in the list is alive (W1).
        unsafe { self.next.load(Relaxed).as_ref() }
    }

    /// Whether the waiter is in its list. This takes no lock, so the waiter may have just been
    /// taken out, and its waker is then about to be woken.
    #[inline]
    pub fn is_listed(&self) -> bool {
        self.is_listed.load(Relaxed)
    }
}

/// Waiters in the order of their arrival.
pub struct Waiters<T = ()> {
    first: AtomicPtr<Waiter<T>>,
}
impl_empty!([T] Waiters<T> { first });

impl<T> Waiters<T> {
    /// Whether the list is empty. Without its lock, the answer may be out of date.
    pub fn is_empty(&self) -> bool {
        self.first.load(Relaxed).is_null()
    }

    /// Gives `waiter` a waker and a place in the list, or with `None` removes the waiter. Returns the
    /// old waker, for the caller to drop outside the lock (W3).
    ///
    /// # Safety
    /// The caller holds the list's lock (W2), and the waiter keeps W1.
    pub unsafe fn set(&self, waiter: Pin<&Waiter<T>>, waker: Option<Waker>) -> Option<Waker> {
        let (was_listed, will_wait): (bool, bool) = (waiter.is_listed(), waker.is_some());
        waiter.is_listed.store(will_wait, Relaxed);
        // SAFETY: the lock covers the waker too.
        unsafe {
            match (was_listed, will_wait) {
                (false, true) => self.push(&waiter),
                (true, false) => self.remove(&waiter),
                _ => {}
            }
            waiter.waker.replace(waker)
        }
    }

    /// Removes the oldest waiter, and returns its waker.
    ///
    /// # Safety
    /// The caller holds the list's lock (W2).
    pub unsafe fn pop(&self) -> Option<Waker> {
        // SAFETY: a waiter in this list is alive and pinned (W1).
        unsafe { self.set(Pin::new_unchecked(self.first.load(Relaxed).as_ref()?), None) }
    }

    /// The oldest waiter.
    ///
    /// # Safety
    /// The caller holds the list's lock for as long as it uses the result (W2).
    pub unsafe fn first<'w>(&self) -> Option<&'w Waiter<T>> {
        // SAFETY: a waiter in this list is alive (W1).
        unsafe { self.first.load(Relaxed).as_ref() }
    }

    /// Empties the list without touching its waiters, which must never be removed from it afterwards.
    pub fn forget_all(&self) {
        self.first.store(ptr::null_mut(), Relaxed);
    }

    /// # Safety
    /// As for [`Self::set`], and the waiter is in no list.
    pub unsafe fn push(&self, waiter: &Waiter<T>) {
        let new: *mut Waiter<T> = ptr::from_ref(waiter).cast_mut();
        waiter.next.store(ptr::null_mut(), Relaxed);
        // SAFETY: the first waiter and the last are in the list, and so alive (W1).
        unsafe {
            let Some(first) = self.first.load(Relaxed).as_ref() else {
                waiter.previous.store(new, Relaxed);
                return self.first.store(new, Relaxed);
            };
            let last: *mut Waiter<T> = first.previous.load(Relaxed);
            waiter.previous.store(last, Relaxed);
            (*last).next.store(new, Relaxed);
            first.previous.store(new, Relaxed);
        }
    }

    /// # Safety
    /// As for [`Self::set`], and the waiter is in this list.
    pub unsafe fn remove(&self, waiter: &Waiter<T>) {
        let first: *mut Waiter<T> = self.first.load(Relaxed);
        let (previous, next) = (waiter.previous.load(Relaxed), waiter.next.load(Relaxed));
        // SAFETY: the waiter's neighbours and the first waiter are in the list, and so alive (W1).
        unsafe {
            let link = if ptr::eq(first, waiter) { &self.first } else { &(*previous).next };
            link.store(next, Relaxed);
            next.as_ref().unwrap_or(&*first).previous.store(previous, Relaxed);
        }
    }
}

/// Calls `step` until it gives `None`. If a call panics, the rest are made while that unwinds (W3),
/// so a second panic aborts.
pub fn repeat_despite_panic(mut step: impl FnMut() -> Option<()>) {
    struct Rest<'s, F: FnMut() -> Option<()>>(&'s mut F);
    impl<F: FnMut() -> Option<()>> Drop for Rest<'_, F> {
        fn drop(&mut self) {
            while self.0().is_some() {}
        }
    }
    let rest = Rest(&mut step);
    while rest.0().is_some() {}
    mem::forget(rest);
}
