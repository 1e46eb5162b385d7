//! Letting a global allocator refuse one request, and finding out afterwards why it did.

use core::mem::ManuallyDrop;

use super::kills::KillsDeferred;
use super::lazy_error::Failure;
use super::{LazyError, Ledger, Storage, Tracker};
use crate::error::Error;
use crate::platform::{Context, Platform, Request};
use crate::tree::{CAPACITY, Refusal, reported};

/// A [`Request`] that is out of its context. It owns the handle on the request's refuser.
struct Taken<'l, P: Platform, S: Storage>(&'l Ledger<P, S>, Request);

impl<P: Platform, S: Storage> Taken<'_, P, S> {
    /// Exchanges this request for the running context's.
    #[inline]
    fn swap(&mut self) {
        self.0.with_context(|context| context.map(|context| self.1.swap_with(&context.request)));
    }
}

impl<P: Platform, S: Storage> Drop for Taken<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.0.release(self.1.refuser.saturating_sub(1));
    }
}

/// Puts the outer request back when it is dropped, even by a panic.
struct Restore<'r, 'l, P: Platform, S: Storage>(&'r mut Taken<'l, P, S>);

impl<P: Platform, S: Storage> Drop for Restore<'_, '_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.0.swap();
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Runs `f`, and lets the global allocator refuse its first request of `at_least` bytes or
    /// more, in whichever scope `f` makes that. `f` must be able to take a refusal, as
    /// `Vec::try_reserve` can.
    ///
    /// # Errors
    /// If `f` fails: [`Error::Refused`] or [`Error::OutOfMemory`] for that request, or
    /// [`Error::TooLarge`] if it made none.
    pub fn refusable<T, E>(
        &self,
        at_least: usize,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error> {
        let deferred = self.defer_kills();
        let (result, request) = self.ask(&deferred, at_least, f);
        result.map_err(|_| self.failure_of(request).into())
    }

    /// [`refusable`](Self::refusable) for a small stack: a refusal builds no path until it is printed.
    ///
    /// # Errors
    /// As for `refusable`.
    pub fn refusable_lazily<T, E>(
        &self,
        at_least: usize,
        f: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, LazyError<'_, P, S>> {
        let deferred = self.defer_kills();
        let (result, request) = self.ask(&deferred, at_least, f);
        result.map_err(|_| self.failure_of(request))
    }

    /// Why the closure that was asked about failed, given its request if it made one.
    #[inline]
    fn failure_of(&self, request: Option<Taken<'_, P, S>>) -> LazyError<'_, P, S> {
        let Some(Request { size, refuser, used, limit }) =
            request.map(|it| ManuallyDrop::new(it).1)
        else {
            return LazyError { keeper: self.root(), failure: Failure::TooLarge };
        };
        let failure: Failure = match refuser.checked_sub(1) {
            Some(id) => Failure::Refused(Refusal { id, requested: size as isize, used, limit }),
            None => Failure::OutOfMemory { requested: size },
        };
        // The request's handle on its refuser becomes the error's.
        LazyError { keeper: Tracker { ledger: self, id: refuser.saturating_sub(1) }, failure }
    }

    /// Whether an allocation that `f` makes reaches this ledger. With a `Box::new`, it tells
    /// whether the ledger's allocator is the global one.
    pub fn sees(&self, f: impl FnOnce()) -> bool {
        self.without_refusals(|| self.ask(&self.defer_kills(), 0, f).1.is_some())
    }

    /// Runs `f` in a scope that is asking. Returns its result, and the request if it was made.
    #[inline]
    fn ask<R>(
        &self,
        deferred: &KillsDeferred<'_, P>,
        at_least: usize,
        f: impl FnOnce() -> R,
    ) -> (R, Option<Taken<'_, P, S>>) {
        let mut request = Taken(self, Request { size: at_least, ..Request::NONE });
        request.swap();
        let outer_refuser: u32 = request.1.refuser.saturating_sub(1);
        let restore = Restore(&mut request);
        let was_made =
            || self.with_context(|it| it.is_some() && !self.visible_scope(it).is_asking());
        let (result, was_made) = deferred.except_in(outer_refuser, || {
            self.in_scope(None, |inner, _| inner.asking(true), || (f(), was_made()))
        });
        drop(restore);
        (result, was_made.then_some(request))
    }

    /// Notes that the request which the scope was asking about has been made, and how it ended.
    #[inline(always)]
    pub(super) fn answer(&self, context: &Context, size: usize, refusal: Option<&Refusal>) {
        context.scope.set(context.scope.get().asking(false));
        context.request.set(match refusal {
            None => Request { size, ..Request::NONE },
            Some(&Refusal { id, requested, used, limit }) => {
                // The refuser may be dropped before the error is made.
                self.retain(id);
                Request { size: requested as usize, refuser: id + 1, used, limit }
            }
        });
    }

    /// The error for a refusal. The caller has a handle on the refuser, or on a descendant.
    #[cold]
    pub(crate) fn refusal_error(&self, refusal: Refusal) -> Error {
        let Refusal { id, requested, used, limit } = refusal;
        // What fits the limit was refused by the ceiling that real memory sets.
        if requested <= limit.saturating_sub(used) {
            return Error::MemoryShort { requested: reported(requested) };
        }
        if limit == CAPACITY {
            return Error::TooLarge;
        }
        // SAFETY: the caller's handle keeps the refuser in place (T3).
        let tracker = unsafe { self.tree().path_text(self.tree().node(id)) };
        let limit_depth = self.tree().node(id).depth as u8;
        let [requested, used, limit] = [requested, used, limit].map(reported);
        Error::Refused { tracker, requested, used, limit, limit_depth }
    }
}
