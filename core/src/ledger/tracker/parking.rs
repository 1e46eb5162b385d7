//! A future's place among those that its tracker wakes when it is cancelled.
//!
//! A check for cancellation must follow parking. The account's lock then makes sure that one side
//! sees the other, whichever takes the lock first:
//!
//! ```text
//! the future                                 cancelling
//! locks the account, and leaves its waker    stores the stop
//! reads the stop                             locks the account, and takes the wakers
//! ```

use core::pin::Pin;
use core::ptr;
use core::task::Waker;

use pin_project_lite::pin_project;

use super::Tracker;
use crate::ledger::base::waiters::Waiter;
use crate::ledger::port::Platform;
use crate::ledger::seam::Seam;

pin_project! {
    pub struct Parking {
        #[pin]
        waiter: Waiter,
        // The addresses of the data and the functions of the waker that was parked last.
        parked: Option<(usize, usize)>,
    }
}

impl Parking {
    pub fn new() -> Self {
        Self { waiter: Waiter::new(()), parked: None }
    }

    /// Has `waker` woken when `tracker` is cancelled. The same waker again takes no lock.
    ///
    /// # Safety
    /// This is only ever given one tracker, and [leaves](Self::leave) it before it is dropped.
    #[inline]
    pub unsafe fn park<P: Platform, S: Seam>(
        self: Pin<&mut Self>,
        tracker: &Tracker<'_, P, S>,
        waker: &Waker,
    ) {
        let this = self.project();
        let addresses = Some((waker.data().addr(), ptr::from_ref(waker.vtable()).addr()));
        if *this.parked != addresses || !this.waiter.is_listed() {
            let waker: Option<Waker> = Some(waker.clone());
            *this.parked = addresses;
            // SAFETY: this is under the account's lock, which is its list's, and the caller keeps W1.
            drop(tracker.locked(|it| unsafe { it.waiters.set(this.waiter.as_ref(), waker) }));
        }
    }

    /// # Safety
    /// `tracker` is the one that [`Self::park`] was given, if any was.
    #[inline]
    pub unsafe fn leave<P: Platform, S: Seam>(self: Pin<&mut Self>, tracker: &Tracker<'_, P, S>) {
        let this = self.project();
        if this.parked.take().is_some() {
            // SAFETY: this is under the account's lock, which is its list's.
            drop(tracker.locked(|it| unsafe { it.waiters.set(this.waiter.as_ref(), None) }));
        }
    }
}
