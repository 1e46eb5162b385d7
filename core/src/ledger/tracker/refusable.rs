//! Letting a global allocator refuse one request, and finding out afterwards why it did.

use core::mem::ManuallyDrop;

use super::lazy_error::Failure;
use super::{LazyError, Ledger, Tracker};
use crate::ledger::base::error::Error;
use crate::ledger::form::{ROOT, Refusal};
use crate::ledger::port::{Context, Platform, Request, ScopeState};
use crate::ledger::seam::Seam;

/// A [`Request`] that is out of its context. It owns the handle on the request's payer.
struct Taken<'l, P: Platform, S: Seam>(&'l Ledger<P, S>, Request);

impl<P: Platform, S: Seam> Taken<'_, P, S> {
    /// Exchanges this request for the running context's.
    #[inline]
    fn swap(&mut self) {
        self.0.with_context(|context| context.map(|it| self.1 = it.request.replace(self.1)));
    }
}

impl<P: Platform, S: Seam> Drop for Taken<'_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.0.release(self.1.payer);
    }
}

/// Puts the outer request back when it is dropped, even by a panic.
struct Restore<'r, 'l, P: Platform, S: Seam>(&'r mut Taken<'l, P, S>);

impl<P: Platform, S: Seam> Drop for Restore<'_, '_, P, S> {
    #[inline]
    fn drop(&mut self) {
        self.0.swap();
    }
}

impl<P: Platform, S: Seam> Ledger<P, S> {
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
        self.ask(at_least, f, |result, request| result.map_err(|_| self.failure_of(request).into()))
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
        self.ask(at_least, f, |result, request| result.map_err(|_| self.failure_of(request)))
    }

    /// Whether an allocation that `f` makes reaches this ledger. With a `Box::new`, it tells
    /// whether the ledger's allocator is the global one.
    pub fn sees(&self, f: impl FnOnce()) -> bool {
        self.without_refusals(|| self.ask(0, f, |(), request| request.is_some()))
    }

    /// Runs `f` in a scope that awaits a request. `finish` gets the result, and the request if `f` made it.
    #[inline]
    fn ask<'l, T, R>(
        &'l self,
        at_least: usize,
        f: impl FnOnce() -> T,
        finish: impl FnOnce(T, Option<Taken<'l, P, S>>) -> R,
    ) -> R {
        let mut request = Taken(self, Request { size: at_least, ..Request::NONE });
        let deferred = self.defer_kills();
        request.swap();
        // An outer request that was refused has a handle, which a kill must not leave on this stack.
        let _deferred = Some(deferred).filter(|_| request.1.payer != ROOT);
        let restore = Restore(&mut request);
        let was_made = || {
            let is_awaited =
                |it: Option<&Context>| self.visible_scope(it).has(ScopeState::AWAITS_REQUEST);
            self.with_context(|context| context.is_some() && !is_awaited(context))
        };
        let (result, was_made) =
            self.in_scope(None, ScopeState::AWAITS_REQUEST, || (f(), was_made()));
        let _deferred = self.defer_kills();
        drop(restore);
        finish(result, was_made.then_some(request))
    }

    /// Why the closure of `refusable` failed, given its request if it made one.
    #[inline]
    fn failure_of(&self, request: Option<Taken<'_, P, S>>) -> LazyError<'_, P, S> {
        let Some(request) = request.map(|taken| ManuallyDrop::new(taken).1) else {
            return LazyError { keeper: self.root(), failure: Failure::TooLarge };
        };
        let Request { size, payer, refuser, used, limit } = request;
        let refusal =
            |depth: u32| Refusal { depth: depth as u8, requested: size as isize, used, limit };
        let failure: Failure = match refuser.checked_sub(1) {
            Some(depth) => Failure::Refused(refusal(depth)),
            None => Failure::OutOfMemory { requested: size },
        };
        // The request's handle becomes the error's.
        LazyError { keeper: Tracker { ledger: self, id: payer }, failure }
    }

    /// Notes that the request which the scope awaited has been made for the tracker `id`, and how it ended.
    #[inline(always)]
    pub(super) fn answer(
        &self,
        context: &Context,
        id: u32,
        size: usize,
        refusal: Option<&Refusal>,
    ) {
        context.scope.set(context.scope.get().without(ScopeState::AWAITS_REQUEST));
        let request: Request = match refusal {
            None => Request { size, ..Request::NONE },
            Some(&Refusal { depth, requested, used, limit }) => {
                // The closure may drop the tracker before the error is made.
                let payer: u32 = self.tracker_of_scope(id).into_raw();
                Request {
                    size: requested as usize,
                    payer,
                    refuser: u32::from(depth) + 1,
                    used,
                    limit,
                }
            }
        };
        context.request.set(request);
    }
}
