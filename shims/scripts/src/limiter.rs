//! What the adapters share: granting memory, stopping a script, and saying why it failed.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use heapledger::pressure::make_room;
use heapledger::{Charge, KIB, Tracker};

use crate::{Error, watchdog};

/// What a run keeps back from its script and gives up at a refusal, since an error takes memory
/// too. The runtime may then use half for an exception. The other half is for the host's error.
const RESERVE: usize = 64 * KIB;

/// Holds one runtime to a tracker's limits. It is for writing an adapter, and clones share its state.
///
/// An adapter passes the runtime's requests for memory through [`grant`](Self::grant), calls the
/// runtime inside [`run`](Self::run), and ends the script if [`checkpoint`](Self::checkpoint) fails.
#[derive(Clone, Debug)]
pub struct Limiter(Arc<State>);

#[derive(Debug)]
struct State {
    tracker: Tracker,
    /// Whether `reserve` has at least the host's half. The runtime's own lock orders the accesses.
    has_reserve: AtomicBool,
    reserve: Mutex<Charge>,
    refusal: Mutex<Option<heapledger::Error>>,
    stop: OnceLock<heapledger::Error>,
}

/// No panic leaves the contents of one of these locks half updated.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Limiter {
    /// A limiter for a new runtime.
    pub fn new(tracker: &Tracker) -> Self {
        Self(Arc::new(State {
            tracker: tracker.clone(),
            has_reserve: AtomicBool::new(false),
            reserve: Mutex::new(tracker.charge(0).expect("an empty charge is never too large")),
            refusal: Mutex::new(None),
            stop: OnceLock::new(),
        }))
    }

    /// The tracker that is charged.
    pub fn tracker(&self) -> &Tracker {
        &self.0.tracker
    }

    /// Makes a runtime that cannot take a refusal while it starts, if there is room for `bytes`.
    /// `start` runs in the tracker's scope, with refusals off.
    ///
    /// # Errors
    /// [`Error::Stopped`] if there is no room or a checkpoint fails, and else `start`'s error.
    pub fn start<T, E>(
        &self,
        bytes: usize,
        start: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.checkpoint()?;
        drop(self.retry(|| (), || self.tracker().try_charge(bytes + RESERVE))?);
        let runtime = self.tracker().scope(|| heapledger::without_refusals(start));
        self.release_reserve();
        runtime.map_err(Error::Script)
    }

    /// Makes a refusable `request`, such as a call of a strict allocator or of `try_charge`.
    ///
    /// If the request is refused, this calls `collect` to collect garbage, then has the tenant's
    /// caches make room, and repeats the request after each. `None` means that the script is out of
    /// memory, and [`run`](Self::run) reports why.
    #[inline]
    pub fn grant<T>(
        &self,
        collect: impl FnOnce(),
        mut request: impl FnMut() -> Result<T, heapledger::Error>,
    ) -> Option<T> {
        let outcome = self.retry(collect, || {
            if !self.0.has_reserve.load(Relaxed) {
                self.hold_reserve(RESERVE / 2)?;
            }
            request()
        });
        outcome.map_err(|refusal| self.refuse(refusal)).ok()
    }

    #[inline(always)]
    fn retry<T>(
        &self,
        collect: impl FnOnce(),
        mut request: impl FnMut() -> Result<T, heapledger::Error>,
    ) -> Result<T, heapledger::Error> {
        request().or_else(|_| self.retry_after_refusal(collect, request))
    }

    #[cold]
    fn retry_after_refusal<T>(
        &self,
        collect: impl FnOnce(),
        mut request: impl FnMut() -> Result<T, heapledger::Error>,
    ) -> Result<T, heapledger::Error> {
        collect();
        match request() {
            Err(heapledger::Error::Refused { requested, .. })
                if make_room(self.tracker(), requested) =>
            {
                request()
            }
            outcome => outcome,
        }
    }

    #[cold]
    fn refuse(&self, refusal: heapledger::Error) {
        *lock(&self.0.refusal) = Some(refusal);
        self.release_reserve();
    }

    #[cold]
    fn hold_reserve(&self, bytes: usize) -> Result<(), heapledger::Error> {
        lock(&self.0.reserve).try_resize(bytes)?;
        self.0.has_reserve.store(bytes > 0, Relaxed);
        Ok(())
    }

    fn release_reserve(&self) {
        self.hold_reserve(0).expect("only growth is refused");
    }

    /// The tracker's checkpoint. Once one has failed, all later ones and all later runs fail, since
    /// an interrupted script leaves its runtime in an unknown state.
    ///
    /// # Errors
    /// Those of [`heapledger::checkpoint`].
    pub fn checkpoint(&self) -> Result<(), heapledger::Error> {
        if !self.is_stopped() {
            self.tracker().checkpoint().unwrap_or_else(|cause| self.stop(cause));
        }
        self.0.stop.get().cloned().map_or(Ok(()), Err)
    }

    /// Whether a checkpoint has failed. It is one load, so a signal handler may call it.
    #[inline]
    pub fn is_stopped(&self) -> bool {
        self.0.stop.get().is_some()
    }

    pub(crate) fn stop(&self, cause: heapledger::Error) {
        self.0.stop.get_or_init(|| cause);
    }

    /// Makes the last refusal, if there is one, the cause of a stop.
    #[cfg(feature = "quickjs")]
    pub(crate) fn stop_for_refusal(&self) {
        if let Some(refusal) = lock(&self.0.refusal).take() {
            self.stop(refusal);
        }
    }

    /// Stops a runtime that is being dropped, and lets it use the room that a run would keep back.
    #[cfg(feature = "quickjs")]
    pub(crate) fn stop_for_drop(&self) {
        // Nobody is left to read the cause.
        self.stop(heapledger::Error::TooLarge);
        self.0.has_reserve.store(true, Relaxed);
    }

    /// Runs `script` in the tracker's scope, so that what host functions allocate is charged too.
    ///
    /// Meanwhile another thread makes a checkpoint every few milliseconds. Once one has failed, that
    /// thread calls `interrupt` each time, and never after this returns. `interrupt` should only
    /// tell the runtime to stop: it must not block or panic.
    ///
    /// # Errors
    /// [`Error::Stopped`] if a checkpoint failed, whatever `script` returned. Otherwise `script`'s
    /// error, with the last refusal if there was one.
    pub fn run<T, E>(
        &self,
        interrupt: impl Fn() + Send + 'static,
        script: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        self.checkpoint()?;
        // If this is refused, `grant` still insists on the host's half.
        _ = self.hold_reserve(RESERVE);
        let watch = watchdog::watch(self, interrupt)?;
        let outer_refusal = lock(&self.0.refusal).take();
        let outcome = self.tracker().scope(script);
        drop(watch);
        // A script may end, as by a host function's checkpoint, before the watchdog sees why.
        if self.tracker().is_cancelled() {
            _ = self.checkpoint();
        }
        self.release_reserve();
        let refusal = std::mem::replace(&mut *lock(&self.0.refusal), outer_refusal);
        match (self.0.stop.get(), refusal) {
            (Some(cause), _) => Err(cause.clone().into()),
            (None, Some(refusal)) => {
                outcome.map_err(|error| Error::OutOfMemory { refusal: Box::new(refusal), error })
            }
            (None, None) => outcome.map_err(Error::Script),
        }
    }
}
