//! The futures that are parked in a tracker, so that cancelling it can wake them.
//!
//! Each tracker heads a list whose links live inside the futures, so parking needs no heap.
//!
//! - **P1.** A [`Parked`] is pinned, belongs to one tracker, and leaves the list before it is dropped.
//! - **P2.** Its fields change only under that tracker's lock.
//! - **P3.** A waker is a user's code, so it is cloned, woken and dropped outside every lock.
//!   If it panics, the others are still woken.

use core::marker::PhantomPinned;
use core::pin::Pin;
use core::task::Waker;
use core::{mem, ptr};

use super::{Storage, Tracker};
use crate::platform::Platform;
use crate::sync::{AtomicPtr, Relaxed, Shared, empty};
use crate::tree::{Entry, Extras};

/// One future's link. It is in the list exactly while it holds a waker.
pub struct Parked {
    previous: AtomicPtr<Parked>,
    next: AtomicPtr<Parked>,
    waker: Shared<Option<Waker>>,
    _pinned: PhantomPinned,
}

impl Parked {
    pub fn new() -> Self {
        Self { previous: empty!(), next: empty!(), waker: empty!(), _pinned: PhantomPinned }
    }

    /// Puts the link in the list of `entry` if there is a waker, or else leaves it out. Returns
    /// the waker that it had.
    ///
    /// # Safety
    /// The link keeps P1, and `entry` is its tracker's.
    pub unsafe fn relink<X: Extras>(
        &self,
        entry: &Entry<'_, X>,
        waker: Option<Waker>,
    ) -> Option<Waker> {
        let head = &entry.node.parked;
        let stays = waker.is_some();
        // SAFETY: the entry is the lock of P2.
        let old = unsafe { self.waker.replace(waker) };
        // SAFETY: this is only used on links in the list, which are alive (P1).
        let listed = |link: *mut Self| unsafe { link.as_ref() };
        if old.is_some() && !stays {
            let (previous, next) = (self.previous.load(Relaxed), self.next.load(Relaxed));
            match listed(previous) {
                Some(previous) => previous.next.store(next, Relaxed),
                None => head.store(next.cast(), Relaxed),
            }
            if let Some(next) = listed(next) {
                next.previous.store(previous, Relaxed);
            }
        } else if old.is_none() && stays {
            let (this, next) = (ptr::from_ref(self).cast_mut(), head.load(Relaxed).cast::<Self>());
            self.previous.store(ptr::null_mut(), Relaxed);
            self.next.store(next, Relaxed);
            if let Some(next) = listed(next) {
                next.previous.store(this, Relaxed);
            }
            head.store(this.cast(), Relaxed);
        }
        old
    }

    /// Takes the first link out of a tracker's list, and returns its waker.
    pub fn pop<X: Extras>(entry: &Entry<'_, X>) -> Option<Waker> {
        // SAFETY: a link in this tracker's list is alive, and is this tracker's (P1).
        unsafe { entry.node.parked.load(Relaxed).cast::<Self>().as_ref()?.relink(entry, None) }
    }
}

impl<P: Platform, S: Storage> Tracker<'_, P, S> {
    /// Has `waker` woken when this tracker is cancelled, or with `None`, stops that.
    ///
    /// A check for cancellation must follow. The tracker's lock orders this against
    /// [`Self::wake_cancelled`], so either that finds the waker or the check sees the cause.
    ///
    /// # Safety
    /// `link` is only ever given to this tracker, and is given with `None` before it is dropped.
    pub(crate) unsafe fn park(&self, link: Pin<&Parked>, waker: Option<&Waker>) {
        let waker = waker.cloned();
        // SAFETY: the caller keeps P1.
        let relink = |entry: &mut Entry<'_, S::Extras>| unsafe { link.relink(entry, waker) };
        drop(self.ledger.books.with_entry(self.level(), relink));
    }

    /// Wakes the futures parked in whatever is cancelled of this tracker and its descendants.
    pub(crate) fn wake_cancelled(&self) {
        let (books, tree) = (&self.ledger.books, self.tree());
        let mut resume_at: u32 = 0;
        let mut next_waker = || {
            let pop = |node| Parked::pop(&tree.lock(node));
            if !self.node().has_children() {
                return pop(self.node());
            }
            let beneath = tree.occupied(resume_at).filter(|at| {
                tree.path(at.slot).any(|above| above.node.cause().is_some())
                    && tree.is_within(at.slot, self.slot)
            });
            beneath.inspect(|level| resume_at = level.slot).find_map(|level| pop(level.node))
        };
        repeat_despite_panic(|| books.locked(|_| next_waker()).map(Waker::wake));
    }
}

/// Calls `step` until it gives `None`. If a call panics, the rest are made while that unwinds, so
/// a second panic aborts.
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
