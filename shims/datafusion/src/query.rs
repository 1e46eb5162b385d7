//! One query: its tracker, and a session that keeps it within that tracker's limits.

use std::fmt;
use std::sync::Arc;

use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::context::SessionContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use heapledger::{Builder, Tracker};

use crate::checkpoint::Checkpoints;
use crate::{QueryScope, charge_caches, charge_reads};

/// A query's tracker, with a session whose memory pool answers from that tracker.
pub struct Query {
    context: SessionContext,
    scope: QueryScope,
}

impl Query {
    /// Builds `tracker`, and a copy of `session` that is held to its limit and its ancestors'.
    ///
    /// The copy shares the session's tables, functions, stores, caches and spill folders, and the
    /// limit of the session's own pool holds too. The first call installs a `JoinSetTracer`: see
    /// [`install_with_tracer`](crate::install_with_tracer).
    ///
    /// # Errors
    /// If the global allocator is not a [`heapledger::Tracked`], if another tracer was set with
    /// `set_join_set_tracer`, or if the tracker cannot be built.
    pub fn new(session: &SessionContext, tracker: Builder<'_>) -> Result<Self> {
        let scope = QueryScope::new(tracker)?;
        let context = scope.tracker().scope(|| held_to(&scope, session))?;
        Ok(Self { context, scope })
    }

    /// The session to plan and execute with, inside [`run`](Self::run).
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// The tracker, to read its figures, change its limit or cancel the query.
    pub fn tracker(&self) -> &Tracker {
        self.scope.tracker()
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
        self.scope.run(work).await
    }

    /// Waits until the query's tasks have ended, and returns the tracker.
    ///
    /// DataFusion aborts a stopped query's tasks without waiting, so they keep their memory for a
    /// moment after [`run`](Self::run) returns. Drop the query's streams and physical plans
    /// first, since those keep tasks alive.
    pub async fn finish(self) -> Tracker {
        drop(self.context);
        self.scope.finish().await
    }
}

fn held_to(scope: &QueryScope, session: &SessionContext) -> Result<SessionContext> {
    let mut state = session.state();
    let mut runtime = RuntimeEnv::clone(state.runtime_env());
    charge_reads(&mut runtime);
    charge_caches(&mut runtime)?;
    scope.hold(&mut runtime, state.config_mut())?;
    let state = SessionStateBuilder::new_from_existing(state)
        .with_session_id(session.session_id())
        .with_physical_optimizer_rule(Arc::new(Checkpoints))
        .with_runtime_env(Arc::new(runtime));
    Ok(SessionContext::new_with_state(state.build()))
}

impl fmt::Debug for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("tracker", self.tracker()).finish_non_exhaustive()
    }
}
