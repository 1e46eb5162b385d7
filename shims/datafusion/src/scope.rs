//! A query without a session, for engines that build their own runtime and poll their own plans.

use std::fmt;
use std::sync::Arc;

use datafusion::common::config::ConfigNonZeroUsize;
use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryLimit;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::prelude::SessionConfig;
use futures::TryStreamExt;
use futures::stream::try_unfold;
use heapledger::{Builder, KIB, Tracker};

use crate::error::{recover_refusal, to_datafusion};
use crate::pool::HeapPool;
use crate::spill;
use crate::tasks::{self, Tasks};

/// The sorts of all partitions together set aside at most one part in this many of the limit.
const MERGE_SHARE: usize = 16;
/// The runs that all partitions merge at once take about one part in this many of the limit.
const RUNS_SHARE: usize = 2;
/// What a run of narrow rows takes while it is merged: a read buffer and a few batches.
const OPEN_RUN: usize = 512 * KIB;
/// The footers that planning fetches at once take at most one part in this many of the limit.
const FOOTER_SHARE: usize = 8;

/// A query's tracker and tasks: a [`Query`](crate::Query) without the session. Clones share them.
///
/// ```
/// # use std::sync::Arc;
/// # use datafusion::execution::{TaskContext, runtime_env::RuntimeEnv};
/// # use datafusion::prelude::{SessionConfig, SessionContext};
/// # use futures::TryStreamExt;
/// use heapledger_datafusion::{QueryScope, charge_caches, charge_reads, with_checkpoints};
/// # #[global_allocator]
/// # static HEAP: heapledger::Tracked = heapledger::Tracked::system();
/// # #[tokio::main]
/// # async fn main() -> datafusion::error::Result<()> {
/// # let plan = SessionContext::new().sql("select 1").await?.create_physical_plan().await?;
///
/// // Once.
/// let mut shared = RuntimeEnv::default();
/// charge_reads(&mut shared);
/// charge_caches(&mut shared)?;
///
/// // For each query.
/// let scope = QueryScope::new(heapledger::root().child("q-17").limit(64 * heapledger::MIB))?;
/// let (mut runtime, mut config) = (shared.clone(), SessionConfig::new());
/// scope.hold(&mut runtime, &mut config)?;
/// let context = TaskContext::default().with_runtime(Arc::new(runtime)).with_session_config(config);
/// let plan = with_checkpoints(plan)?;
/// let rows: Vec<_> = scope.execute(&*plan, 0, Arc::new(context))?.try_collect().await?;
/// # assert_eq!(rows[0].num_rows(), 1);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct QueryScope {
    tasks: Arc<Tasks>,
}

impl QueryScope {
    /// Builds `tracker`. The first call installs a `JoinSetTracer`: see
    /// [`install_with_tracer`](crate::install_with_tracer).
    ///
    /// # Errors
    /// If the global allocator is not a [`heapledger::Tracked`], if another tracer was set with
    /// `set_join_set_tracer`, or if the tracker cannot be built.
    pub fn new(tracker: Builder<'_>) -> Result<Self> {
        if !heapledger::is_installed() {
            return config_err!(
                "a query's heap is counted only if heapledger::Tracked is the global allocator"
            );
        }
        tasks::install()?;
        Ok(Self { tasks: Arc::new(Tasks::new(tracker.build().map_err(to_datafusion)?)) })
    }

    /// The tracker, to read its figures, change its limit or cancel the query.
    pub fn tracker(&self) -> &Tracker {
        self.tasks.tracker()
    }

    /// Gives `runtime` a pool that answers from the tracker, and spill files that are read in its
    /// scope. The pool that `runtime` had still sees each reservation, and can refuse it.
    ///
    /// It also lowers three settings whose defaults could alone fill a small limit:
    /// `sort_spill_reservation_bytes`, `max_spill_merge_fan_in` and `meta_fetch_concurrency`.
    ///
    /// # Errors
    /// Those of building a `DiskManager`.
    pub fn hold(&self, runtime: &mut RuntimeEnv, config: &mut SessionConfig) -> Result<()> {
        let partitions = config.target_partitions().max(1);
        let inner = Arc::clone(&runtime.memory_pool);
        runtime.memory_pool = Arc::new(HeapPool::new(self.tracker().clone(), inner, partitions));
        let limit = match runtime.memory_pool.memory_limit() {
            MemoryLimit::Finite(limit) => Some(limit),
            MemoryLimit::Infinite | MemoryLimit::Unknown => None,
        };
        // A merge opens runs until it is refused, and reserves nothing for their read buffers.
        let fan_in = limit.map_or(0, |limit| (limit / RUNS_SHARE / partitions / OPEN_RUN).max(2));
        runtime.disk_manager = spill::read_in_scope(Arc::clone(&runtime.disk_manager), fan_in)?;
        let Some(limit) = limit else { return Ok(()) };

        let options = &mut config.options_mut().execution;
        // Each sort asks for 10 MiB by default, and fails without it, however few its rows are.
        let aside = &mut options.sort_spill_reservation_bytes;
        *aside = (*aside).min(limit / MERGE_SHARE / partitions);
        // Planning reads the last 512 KiB of 32 files at once by default.
        let footer = options.parquet.metadata_size_hint.unwrap_or(0).max(1);
        let at_once = options.meta_fetch_concurrency.get().min(limit / FOOTER_SHARE / footer);
        options.meta_fetch_concurrency = ConfigNonZeroUsize::try_new(at_once.max(1))?;
        Ok(())
    }

    /// Runs `work`, and the tasks that DataFusion spawns for it, in the tracker's scope.
    ///
    /// # Errors
    /// Those of [`Query::run`](crate::Query::run).
    pub async fn run<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = self.tasks.adopting(self.tracker().run(work)).await;
        outcome.map_err(to_datafusion).flatten().map_err(|error| match self.tasks.stopped_by() {
            Some(cause) => to_datafusion(cause.clone()),
            None => recover_refusal(error),
        })
    }

    /// Starts one partition of `plan`. Whichever task polls the stream, each step is a
    /// [`run`](Self::run), and the first error ends it.
    ///
    /// # Errors
    /// Those of the plan's own `execute`.
    pub fn execute(
        &self,
        plan: &dyn ExecutionPlan,
        partition: usize,
        context: Arc<TaskContext>,
    ) -> Result<SendableRecordBatchStream> {
        let start = || self.tracker().scope(|| plan.execute(partition, context));
        let stream = self.tasks.adopt(start)?;
        let schema = stream.schema();
        let batches = try_unfold((self.clone(), stream), |(scope, mut stream)| async move {
            let batch = scope.run(stream.try_next()).await?;
            Ok(batch.map(|batch| (batch, (scope, stream))))
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(schema, batches)))
    }

    /// Waits until the query's tasks have ended, and returns the tracker. Drop the query's streams
    /// and physical plans first, since those keep tasks alive.
    pub async fn finish(self) -> Tracker {
        self.tasks.ended().await;
        self.tracker().clone()
    }
}

impl fmt::Debug for QueryScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("QueryScope").field("tracker", self.tracker()).finish_non_exhaustive()
    }
}
