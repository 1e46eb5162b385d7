//! The one list of waiting futures. Its links live inside the futures, so waiting needs no heap.
//!
//! - **W1.** A [`Link`] is pinned, joins only one list, and leaves it before it is dropped.
//! - **W2.** Each list has a lock, which its owner names. The list and its links are used only
//!   under that lock, so their atomics need no ordering.
//! - **W3.** A waker is a user's code. It is cloned, woken and dropped outside every lock, and if
//!   one panics the others are still woken.

use core::marker::PhantomPinned;
use core::ops::Deref;
use core::pin::Pin;
use core::task::Waker;
use core::{iter, mem, ptr};

use crate::sync::{AtomicPtr, Relaxed, Shared, empty, impl_empty};

/// One future's place in a [`List`].
pub struct Link<T> {
    /// The link before this one. For the first link, it is the last.
    previous: AtomicPtr<Self>,
    next: AtomicPtr<Self>,
    value: T,
    _pinned: PhantomPinned,
}

impl<T> Link<T> {
    pub fn new(value: T) -> Self {
        Self { previous: empty!(), next: empty!(), value, _pinned: PhantomPinned }
    }
}

impl<T> Deref for Link<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

/// The link that `start` points to, and those after it.
///
/// # Safety
/// The caller holds the list's lock (W2) for as long as it uses the links.
unsafe fn follow<'w, T: 'w>(
    start: &AtomicPtr<Link<T>>,
) -> impl Iterator<Item = &'w Link<T>> + use<'w, T> {
    // SAFETY: a link that is in a list is alive (W1), and the lock keeps it there.
    let load = |pointer: &AtomicPtr<Link<T>>| unsafe { pointer.load(Relaxed).as_ref() };
    iter::successors(load(start), move |link| load(&link.next))
}

/// Links in the order of their arrival.
pub struct List<T> {
    first: AtomicPtr<Link<T>>,
}
impl_empty!([T] List<T> { first });

impl<T> List<T> {
    /// Whether the list is empty. Without its lock, the answer may be out of date.
    pub fn is_empty(&self) -> bool {
        self.first.load(Relaxed).is_null()
    }

    /// The links, oldest first.
    ///
    /// # Safety
    /// The caller holds the list's lock (W2) for as long as it uses the links.
    pub unsafe fn iter<'w>(&self) -> impl Iterator<Item = &'w Link<T>> + use<'w, T>
    where
        T: 'w,
    {
        // SAFETY: the contracts are the same.
        unsafe { follow(&self.first) }
    }

    /// Adds a link at the end.
    ///
    /// # Safety
    /// The caller holds the list's lock (W2). The link is in no list, and keeps W1.
    pub unsafe fn push(&self, link: &Link<T>) {
        let new = ptr::from_ref(link).cast_mut();
        link.next.store(ptr::null_mut(), Relaxed);
        // SAFETY: the first link and the last are in the list, and so alive (W1).
        unsafe {
            let Some(first) = self.iter().next() else {
                link.previous.store(new, Relaxed);
                return self.first.store(new, Relaxed);
            };
            let last = first.previous.load(Relaxed);
            link.previous.store(last, Relaxed);
            (*last).next.store(new, Relaxed);
            first.previous.store(new, Relaxed);
        }
    }

    /// Takes a link out.
    ///
    /// # Safety
    /// The caller holds the list's lock (W2), and the link is in this list.
    pub unsafe fn remove(&self, link: &Link<T>) {
        let first = self.first.load(Relaxed);
        let (previous, next) = (link.previous.load(Relaxed), link.next.load(Relaxed));
        // SAFETY: the link's neighbours and the first link are in the list, and so alive (W1).
        unsafe {
            let pointer_to_link =
                if ptr::eq(first, link) { &self.first } else { &(*previous).next };
            pointer_to_link.store(next, Relaxed);
            next.as_ref().unwrap_or(&*first).previous.store(previous, Relaxed);
        }
    }
}

/// A link that is in its list exactly while it holds a waker.
pub type Waiter = Link<Shared<Option<Waker>>>;
/// A list of [`Waiter`]s.
pub type Waiters = List<Shared<Option<Waker>>>;

impl Waiters {
    /// Gives `waiter` a waker and a place in the list, or with `None` removes it. Returns the waker
    /// that it had, for the caller to drop outside the lock (W3).
    ///
    /// # Safety
    /// The caller holds the list's lock (W2), and the waiter keeps W1.
    pub unsafe fn set(&self, waiter: Pin<&Waiter>, waker: Option<Waker>) -> Option<Waker> {
        let will_wait = waker.is_some();
        // SAFETY: the lock covers the waker too, which says whether the waiter is in the list.
        unsafe {
            let old = waiter.value.replace(waker);
            match (old.is_some(), will_wait) {
                (false, true) => self.push(&waiter),
                (true, false) => self.remove(&waiter),
                _ => {}
            }
            old
        }
    }

    /// Removes the oldest waiter, and returns its waker.
    ///
    /// # Safety
    /// The caller holds the list's lock (W2).
    pub unsafe fn pop(&self) -> Option<Waker> {
        // SAFETY: a waiter in this list is pinned, and is this list's (W1).
        unsafe { self.set(Pin::new_unchecked(self.iter().next()?), None) }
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
