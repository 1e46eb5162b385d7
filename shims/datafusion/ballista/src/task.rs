//! One task of a stage, held to its share of the executor.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use ballista_core::config::{
    BALLISTA_SHUFFLE_READER_MAX_BYTES_IN_FLIGHT, BALLISTA_SHUFFLE_READER_MAX_REQUESTS,
};
use ballista_core::extension::SessionConfigExt;
use ballista_core::serde::protobuf::{
    RuntimeStatsReport, ShuffleWritePartition, TaskColumnStats, WindowStateReport,
};
use ballista_executor::execution_engine::QueryStageExecutor;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::execution::memory_pool::{MemoryLimit, UnboundedMemoryPool};
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::physical_plan::metrics::MetricsSet;
use datafusion::prelude::SessionConfig;
use heapledger::{MIB, Tracker};
use heapledger_datafusion::QueryScope;

/// What one shuffle reader fetches ahead takes at most one part in this many of the task's limit.
const FETCH_SHARE: usize = 16;
/// The buffer that an executor takes to serve one request for a shuffle file.
const SERVING_BUFFER: usize = 8 * MIB;

#[derive(Debug)]
pub(crate) struct Task {
    pub(crate) inner: Arc<dyn QueryStageExecutor>,
    pub(crate) scope: QueryScope,
    /// How many partitions it runs side by side, which is a few of the job's.
    pub(crate) partitions: usize,
    pub(crate) _job: Arc<Tracker>,
}

impl Task {
    fn held(&self, context: &TaskContext) -> Result<TaskContext> {
        let mut runtime = RuntimeEnv::clone(&context.runtime_env());
        let mut config = context.session_config().clone().with_target_partitions(self.partitions);
        // Ballista tells of the task's share only through the size of the pool that it makes.
        if let MemoryLimit::Finite(share) = runtime.memory_pool.memory_limit() {
            self.scope.tracker().set_limit(Some(share));
            runtime.memory_pool = Arc::new(UnboundedMemoryPool::default());
            config = fetching_at_most(config, share / FETCH_SHARE);
        }
        self.scope.hold(&mut runtime, &mut config)?;
        Ok(TaskContext::new(
            context.task_id(),
            context.session_id(),
            config,
            context.scalar_functions().clone(),
            context.higher_order_functions().clone(),
            context.aggregate_functions().clone(),
            context.window_functions().clone(),
            Arc::new(runtime),
        ))
    }
}

/// By default each reader has 48 MiB in flight, in up to 64 requests, and asks no pool.
fn fetching_at_most(config: SessionConfig, bytes: usize) -> SessionConfig {
    let ballista = config.ballista_config();
    let requests =
        ballista.shuffle_reader_maximum_concurrent_requests().min(bytes / SERVING_BUFFER);
    let bytes = ballista.shuffle_reader_max_bytes_in_flight().min(bytes as u64);
    config
        .with_option_extension(ballista)
        .set_u64(BALLISTA_SHUFFLE_READER_MAX_BYTES_IN_FLIGHT, bytes.max(1))
        .set_usize(BALLISTA_SHUFFLE_READER_MAX_REQUESTS, requests.max(1))
}

/// Cancels a task that did not succeed. Its writer is detached, and would otherwise run the plan
/// to its end after Ballista had given the cores, and so the share, to another task.
struct CancelOnDrop<'task>(&'task Tracker);

impl Drop for CancelOnDrop<'_> {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

#[async_trait]
impl QueryStageExecutor for Task {
    async fn execute_query_stage(
        &self,
        task_id: usize,
        context: Arc<TaskContext>,
    ) -> Result<Vec<ShuffleWritePartition>> {
        let context = Arc::new(self.held(&context)?);
        let unfinished = CancelOnDrop(self.scope.tracker());
        let partitions = self.scope.run(self.inner.execute_query_stage(task_id, context)).await?;
        std::mem::forget(unfinished);
        Ok(partitions)
    }

    fn collect_plan_metrics(&self) -> Vec<MetricsSet> {
        self.inner.collect_plan_metrics()
    }

    fn collect_runtime_stats_reports(&self) -> Vec<RuntimeStatsReport> {
        self.inner.collect_runtime_stats_reports()
    }

    fn collect_window_state_reports(&self) -> Result<Vec<WindowStateReport>> {
        self.inner.collect_window_state_reports()
    }

    fn collect_column_stats(&self) -> Vec<TaskColumnStats> {
        self.inner.collect_column_stats()
    }
}

impl fmt::Display for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.inner, f)
    }
}
