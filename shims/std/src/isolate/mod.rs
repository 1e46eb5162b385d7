//! Calls on pooled threads, whose callers need not wait for a runaway to end.

mod call;
mod pool;
mod shares;
mod watcher;

use std::convert::Infallible;
use std::future::{Pending, pending};
use std::panic::{self, AssertUnwindSafe};
use std::pin::Pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use self::call::Call;
pub(crate) use self::pool::stop_this_call;
use self::pool::{Pool, SPIN};
use crate::{Error, Run, Tracker};

/// Starts `f` on a pooled thread, in the scope of `tracker`. The caller has its error at the first
/// request of `f` that does not fit, whether or not `f` ever reaches a checkpoint.
///
/// `f` itself is not interrupted. Beneath a tracker that has opted in to
/// [overflow](crate::overflow), it finishes on disk, and its result is dropped. With no disk for
/// it, its requests are forced, as in a plain scope.
///
/// ```
/// use heapledger::{Error, MIB, Tracked};
///
/// #[global_allocator]
/// static HEAP: Tracked = Tracked::system();
///
/// let query = heapledger::root().child("query").limit(MIB).build()?;
/// assert_eq!(heapledger::isolate(&query, || "ab".repeat(2)).join()?, "abab");
///
/// let error = heapledger::isolate(&query, || "ab".repeat(MIB)).join().unwrap_err();
/// assert!(error.to_string().starts_with("root/query refused 2 MiB: "));
/// # Ok::<(), Error>(())
/// ```
pub fn isolate<R: Send + 'static>(
    tracker: &Tracker,
    f: impl FnOnce() -> R + Send + 'static,
) -> Isolated<R> {
    as_root(|| {
        let call: Arc<Call> = Arc::new(Call::new(tracker.clone(), pool::is_in_call()));
        let output: Arc<Output<R>> = Arc::default();
        let (its_call, its_output) = (call.clone(), output.clone());
        Pool::get().submit(&call, Box::new(move || run(&its_call, &its_output, f)));
        Isolated { call, output, deadline: None, checkpoints: None }
    })
}

/// What the closure returned, or its panic.
type Output<R> = Mutex<Option<thread::Result<R>>>;

/// The pooled thread's part. It stores an output or settles the call, and does that before it
/// drops anything of the user's, which could panic.
fn run<R>(call: &Call, output: &Output<R>, f: impl FnOnce() -> R) {
    let is_stopped = || {
        if let Err(error) = crate::checkpoint() {
            call.settle(Err(error));
        }
        call.is_settled()
    };
    call.tracker.scope(|| {
        if is_stopped() {
            return;
        }
        let outcome: thread::Result<R> =
            panic::catch_unwind(AssertUnwindSafe(|| crate::ledger().intercepting(f)));
        if outcome.is_ok() && is_stopped() {
            drop(outcome);
            // The caller has been told of any overflow, so the tracker's next call need not be.
            _ = crate::checkpoint();
        } else {
            *lock(output) = Some(outcome);
        }
    });
}

/// A call that [`isolate`] has started. [`join`](Self::join) it, or `.await` it on any executor.
/// If it is dropped, the call goes on and its result is dropped.
#[must_use = "the result of the call is lost unless it is joined or awaited"]
pub struct Isolated<R> {
    call: Arc<Call>,
    output: Arc<Output<R>>,
    deadline: Option<Instant>,
    /// Ends when the tracker is stopped. A call that is quick never needs it.
    checkpoints: Option<Pin<Box<Run<Pending<Infallible>>>>>,
}

impl<R> Isolated<R> {
    /// Gives the caller [`Error::DeadlinePassed`] if the call has not ended by then. The call goes
    /// on: [cancel](heapledger_core::Tracker::cancel) its tracker to fail its checkpoints.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.forget_deadline();
        self.deadline = Some(deadline);
        as_root(|| Pool::get().watcher().add(deadline, &self.call));
        self
    }

    /// Sets a [`deadline`](Self::deadline) that is `timeout` from now.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.forget_deadline();
        match Instant::now().checked_add(timeout) {
            Some(deadline) => self.deadline(deadline),
            None => self,
        }
    }

    /// Blocks until the call has ended or been stopped.
    ///
    /// # Errors
    /// [`Error::Refused`] for the first request that did not fit, [`Error::DeadlinePassed`],
    /// [`Error::NoThread`], or the error of a [`checkpoint`](crate::checkpoint) in the tracker.
    ///
    /// # Panics
    /// With the closure's panic, if it came before any error.
    pub fn join(mut self) -> Result<R, Error> {
        Pool::get().spin_until(SPIN, || self.call.is_settled());
        if let Some(verdict) = self.call.verdict() {
            return self.conclude(verdict);
        }
        let waker: Waker = as_root(|| Arc::new(Unpark(thread::current())).into());
        loop {
            match Pin::new(&mut self).poll(&mut Context::from_waker(&waker)) {
                Poll::Ready(result) => return result,
                Poll::Pending => thread::park(),
            }
        }
    }

    fn conclude(&mut self, verdict: Result<(), Error>) -> Result<R, Error> {
        verdict?;
        let outcome: Option<thread::Result<R>> = lock(&self.output).take();
        Ok(outcome
            .expect("polled after it ended")
            .unwrap_or_else(|panic| panic::resume_unwind(panic)))
    }

    fn forget_deadline(&mut self) {
        if let Some(deadline) = self.deadline.take() {
            as_root(|| Pool::get().watcher().remove(deadline, &self.call));
        }
    }
}

/// The same as [`join`](Isolated::join), without blocking.
impl<R> Future for Isolated<R> {
    type Output = Result<R, Error>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let this: &mut Self = self.get_mut();
        if this.checkpoints.is_none() {
            // An executor has other work, so it waits only as long as a trivial call takes.
            Pool::get().spin_until(SPIN / 6, || this.call.is_settled());
        }
        if !this.call.is_settled() {
            this.call.set_waker(context.waker());
            let watch = || as_root(|| Box::pin(this.call.tracker.run(pending())));
            if let Poll::Ready(Err(error)) =
                this.checkpoints.get_or_insert_with(watch).as_mut().poll(context)
            {
                this.call.settle(Err(error));
            }
        }
        this.call.verdict().map_or(Poll::Pending, |verdict| Poll::Ready(this.conclude(verdict)))
    }
}

impl<R> Drop for Isolated<R> {
    fn drop(&mut self) {
        self.forget_deadline();
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// Runs this library's own code, whose memory is no work's. With refusals off, that memory never
/// goes to disk, and never stops an isolated call.
pub(crate) fn as_root<R>(f: impl FnOnce() -> R) -> R {
    crate::root().scope(|| crate::without_refusals(f))
}

/// A tracker and then its ancestors.
fn path(tracker: &Tracker) -> impl Iterator<Item = Tracker> {
    std::iter::successors(Some(tracker.clone()), Tracker::parent)
}

/// No user's code runs under these locks, so a poisoned one still guards whole data.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
