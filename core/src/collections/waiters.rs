//! A queue of futures whose links live inside them, so that waiting needs no heap.
//!
//! - **W1.** A [`Waiter`] is pinned, joins only one queue, and is removed before it is dropped.
//! - **W2.** Its fields are used only through `&mut` to that queue, so they need no ordering.
//!
//! Wakers are a user's code. They are handed back, to be woken or dropped outside the queue's lock.

use core::marker::PhantomPinned;
use core::pin::Pin;
use core::ptr;
use core::task::Waker;

use crate::sync::{AtomicPtr, Relaxed, Shared, empty, impl_empty};

/// One future's link. It is in the queue exactly while it holds a waker.
pub struct Waiter {
    next: AtomicPtr<Waiter>,
    waker: Shared<Option<Waker>>,
    _pinned: PhantomPinned,
}
impl_empty!([] Waiter = Self { next: empty!(), waker: empty!(), _pinned: PhantomPinned });

/// The waiters, oldest first.
pub struct Waiters {
    first: AtomicPtr<Waiter>,
}
impl_empty!([] Waiters { first });

impl Waiters {
    /// Gives `waiter` a waker and a place in the queue, or with `None` removes it. Returns the
    /// waker that it had.
    ///
    /// # Safety
    /// The waiter keeps W1.
    pub unsafe fn set(&mut self, waiter: Pin<&Waiter>, waker: Option<Waker>) -> Option<Waker> {
        let (this, stays) = (ptr::from_ref(&*waiter).cast_mut(), waker.is_some());
        // SAFETY: W2.
        let old = unsafe { waiter.waker.replace(waker) };
        if stays && old.is_none() {
            self.link_to(ptr::null_mut()).store(this, Relaxed);
        } else if !stays && old.is_some() {
            self.link_to(this).store(waiter.next.swap(ptr::null_mut(), Relaxed), Relaxed);
        }
        old
    }

    /// Removes the oldest waiter, and returns its waker.
    pub fn pop(&mut self) -> Option<Waker> {
        // SAFETY: a waiter in the queue is alive and pinned, and is this queue's (W1).
        unsafe { self.set(Pin::new_unchecked(self.first.load(Relaxed).as_ref()?), None) }
    }

    /// The link that points to `target`, or else the last link.
    fn link_to(&self, target: *mut Waiter) -> &AtomicPtr<Waiter> {
        let mut link = &self.first;
        // SAFETY: a waiter in the queue is alive (W1).
        while let Some(waiter) = unsafe { link.load(Relaxed).as_ref() }
            && !ptr::eq(waiter, target)
        {
            link = &waiter.next;
        }
        link
    }
}
