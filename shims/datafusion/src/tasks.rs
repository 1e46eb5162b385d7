//! Following a query into the tasks that DataFusion spawns for it.

use std::any::Any;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use datafusion::common::config_err;
use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use datafusion::error::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use heapledger::{Error, Tracker};
use tokio::sync::watch;

use crate::grants;

type Output = Box<dyn Any + Send>;
type Block = Box<dyn FnOnce() -> Output + Send>;

/// How long a cancelled query's tasks stand aside for their aborts to reach them.
const STAND_ASIDE: Duration = Duration::from_millis(100);

tokio::task_local! {
    /// The tasks of the query whose code is running.
    static CURRENT: Arc<Tasks>;
}

/// What the tasks of one query share.
pub(crate) struct Tasks {
    tracker: Tracker,
    stopped_by: OnceLock<Error>,
    /// When a task first found the tracker cancelled.
    cancelled_at: OnceLock<Instant>,
    /// Has one receiver for each live task.
    live: watch::Sender<()>,
}

impl Tasks {
    pub(crate) fn new(tracker: Tracker) -> Self {
        Self {
            tracker,
            stopped_by: OnceLock::new(),
            cancelled_at: OnceLock::new(),
            live: watch::Sender::new(()),
        }
    }

    pub(crate) fn tracker(&self) -> &Tracker {
        &self.tracker
    }

    /// Why a task stopped the query, if one did.
    pub(crate) fn stopped_by(&self) -> Option<&Error> {
        self.stopped_by.get()
    }

    /// Makes the tasks that `future` spawns this query's.
    pub(crate) fn adopting<F: Future>(
        self: &Arc<Self>,
        future: F,
    ) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(Arc::clone(self), async {
            let mut future = pin!(future);
            poll_fn(|context| grants::ending_after(|| future.as_mut().poll(context))).await
        })
    }

    /// Makes the tasks that `work` spawns this query's.
    pub(crate) fn adopt<R>(self: &Arc<Self>, work: impl FnOnce() -> R) -> R {
        CURRENT.sync_scope(Arc::clone(self), || grants::ending_after(work))
    }

    pub(crate) async fn ended(&self) {
        self.live.closed().await;
    }

    /// Aborts travel down a plan one task at a time, and scans would go on filling the heap
    /// meanwhile. The pause has an end, since a task that nobody aborts may be waited for.
    fn should_stand_aside(&self) -> bool {
        self.tracker.is_cancelled()
            && self.cancelled_at.get_or_init(Instant::now).elapsed() < STAND_ASIDE
    }

    /// A task's output has no place for an error, and a task that just ended would look like the
    /// end of its rows. So this wakes `Query::run`, which drops the whole query.
    fn checkpoint(&self) -> Result<(), Error> {
        let verdict = self.tracker.scope(heapledger::checkpoint);
        if let Err(error @ Error::OverLimit { .. }) = &verdict {
            self.stopped_by.get_or_init(|| error.clone());
            self.tracker.cancel();
        }
        verdict
    }
}

/// Whether the query whose code is running may go on. Code that is no query's always may.
pub(crate) fn checkpoint() -> Result<(), Error> {
    CURRENT.try_with(|tasks| tasks.checkpoint()).unwrap_or(Ok(()))
}

/// A query's task, with a checkpoint after each poll.
struct Task {
    future: BoxFuture<'static, Output>,
    tasks: Arc<Tasks>,
    /// Last, so that the task counts as live until its future has been dropped.
    _live: watch::Receiver<()>,
}

impl Future for Task {
    type Output = Output;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Output> {
        if self.tasks.should_stand_aside() {
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        let poll = self.future.poll_unpin(context);
        let _ = self.tasks.checkpoint();
        poll
    }
}

struct ScopeTracer {
    /// The program's own tracer, which runs inside the scope.
    inner: Option<&'static dyn JoinSetTracer>,
}

impl JoinSetTracer for ScopeTracer {
    fn trace_future(&self, mut future: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        if let Some(inner) = self.inner {
            future = inner.trace_future(future);
        }
        let future = heapledger::current().scoped(future);
        let Ok(tasks) = CURRENT.try_with(Arc::clone) else { return future.boxed() };
        Task { future: tasks.adopting(future).boxed(), _live: tasks.live.subscribe(), tasks }
            .boxed()
    }

    fn trace_block(&self, mut block: Block) -> Block {
        if let Some(inner) = self.inner {
            block = inner.trace_block(block);
        }
        let block = heapledger::carry(block);
        let Ok(tasks) = CURRENT.try_with(Arc::clone) else { return Box::new(block) };
        let live = tasks.live.subscribe();
        Box::new(move || {
            let _live = live;
            let output = tasks.adopt(block);
            let _ = tasks.checkpoint();
            output
        })
    }
}

/// Whether DataFusion took our tracer, once it has been offered.
static IS_INSTALLED: OnceLock<bool> = OnceLock::new();

fn offer(inner: Option<&'static dyn JoinSetTracer>) -> bool {
    static TRACER: OnceLock<ScopeTracer> = OnceLock::new();
    set_join_set_tracer(TRACER.get_or_init(|| ScopeTracer { inner })).is_ok()
}

/// Installs the tracer by itself, unless it is installed.
pub(crate) fn install() -> Result<()> {
    if *IS_INSTALLED.get_or_init(|| offer(None)) {
        return Ok(());
    }
    config_err!(
        "another JoinSetTracer is set, so a query's tasks cannot be followed: \
         give it to heapledger_datafusion::install_with_tracer instead"
    )
}

/// Takes the place of `set_join_set_tracer` in a program that has a tracer of its own.
///
/// DataFusion has one tracer for the whole process. This installs one that carries the current
/// scope into each task, and runs `tracer` inside it. Call it before the first [`Query`](crate::Query).
///
/// # Errors
/// If a tracer is already set.
pub fn install_with_tracer(tracer: &'static dyn JoinSetTracer) -> Result<()> {
    let mut was_taken = false;
    IS_INSTALLED.get_or_init(|| {
        was_taken = offer(Some(tracer));
        was_taken
    });
    if was_taken {
        return Ok(());
    }
    config_err!(
        "a JoinSetTracer is already set: call install_with_tracer once, before the first Query \
         and instead of set_join_set_tracer"
    )
}
