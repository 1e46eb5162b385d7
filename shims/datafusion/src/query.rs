//! One query: its tracker, and a session that keeps it within that tracker's limits.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::SessionContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use heapledger::{Builder, Tracker};

use crate::error::to_datafusion;
use crate::pool::{HeapPool, least_limit};
use crate::spill;
use crate::store::ScopedStores;
use crate::tasks::{self, Tasks};

/// The sorts of all partitions together set aside at most one part in this many of the limit.
const MERGE_SHARE: usize = 16;

/// A query's tracker, with a session whose memory pool answers from that tracker.
pub struct Query {
    context: SessionContext,
    tasks: Arc<Tasks>,
}

impl Query {
    /// Builds `tracker`, and a copy of `session` that is held to its limit and its ancestors'.
    ///
    /// The copy shares the session's tables, functions, stores, caches and spill folders. The
    /// first call installs a `JoinSetTracer`: see [`install_with_tracer`](crate::install_with_tracer).
    ///
    /// # Errors
    /// If the global allocator is not a [`heapledger::Tracked`], if another tracer was set with
    /// `set_join_set_tracer`, or if the tracker cannot be built.
    pub fn new(session: &SessionContext, tracker: Builder<'_>) -> Result<Self> {
        if !heapledger::is_installed() {
            return config_err!(
                "a query's heap is counted only if heapledger::Tracked is the global allocator"
            );
        }
        tasks::install()?;
        let tracker = tracker.build().map_err(to_datafusion)?;
        let context = tracker.scope(|| held_to(&tracker, session))?;
        Ok(Self { context, tasks: Arc::new(Tasks::new(tracker)) })
    }

    /// The session to plan and execute with, inside [`run`](Self::run).
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// The tracker, to read its figures, change its limit or cancel the query.
    pub fn tracker(&self) -> &Tracker {
        self.tasks.tracker()
    }

    /// Runs `work`, and the tasks that DataFusion spawns for it, in the tracker's scope.
    ///
    /// For a stream, call it to start the stream and again for each `try_next`.
    ///
    /// # Errors
    /// Those of `work`. If the query is over its limit when `work` or one of its tasks yields,
    /// or is cancelled, `work` is dropped and the error says why. A want of memory has
    /// `ResourcesExhausted` as its `find_root`.
    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.tasks.adopting(self.tracker().run(work)).await;
        outcome.map_err(to_datafusion).flatten().map_err(|error| match self.tasks.stopped_by() {
            Some(cause) => to_datafusion(cause.clone()),
            None => error,
        })
    }

    /// Waits until the query's tasks have ended, and returns the tracker.
    ///
    /// DataFusion aborts a stopped query's tasks without waiting, so they keep their memory for a
    /// moment after [`run`](Self::run) returns. Drop the query's streams and physical plans
    /// first, since those keep tasks alive.
    pub async fn finish(self) -> Tracker {
        drop(self.context);
        self.tasks.ended().await;
        self.tasks.tracker().clone()
    }
}

fn held_to(tracker: &Tracker, session: &SessionContext) -> Result<SessionContext> {
    let mut state = session.state();
    let partitions = state.config().target_partitions().max(1);
    if let Some(limit) = least_limit(tracker) {
        // Each sort asks for 10 MiB by default, and fails without it, however few its rows are.
        let aside = &mut state.config_mut().options_mut().execution.sort_spill_reservation_bytes;
        *aside = (*aside).min(limit / MERGE_SHARE / partitions);
    }
    let mut runtime = RuntimeEnv::clone(state.runtime_env());
    runtime.memory_pool = Arc::new(HeapPool::new(tracker.clone(), partitions));
    runtime.disk_manager = spill::read_in_scope(runtime.disk_manager)?;
    runtime.object_store_registry = Arc::new(ScopedStores(runtime.object_store_registry));
    let state = SessionStateBuilder::new_from_existing(state)
        .with_session_id(session.session_id())
        .with_runtime_env(Arc::new(runtime));
    Ok(SessionContext::new_with_state(state.build()))
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("tracker", self.tracker()).finish_non_exhaustive()
    }
}
