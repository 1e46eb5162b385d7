//! An execution engine that gives each job and each task a tracker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use ballista_core::JobId;
use ballista_executor::execution_engine::{ExecutionEngine, QueryStageExecutor};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use heapledger::pressure::Monitor;
use heapledger::{MAX_NAME, Tracker};
use heapledger_datafusion::QueryScope;

use crate::input::with_scoped_inputs;
use crate::task::Task;

pub(crate) struct Engine {
    inner: Arc<dyn ExecutionEngine>,
    executor: Tracker,
    /// An executor is not told when a job ends, so a job's tracker lasts while it has tasks here.
    jobs: Mutex<HashMap<String, Weak<Tracker>>>,
    _monitor: Option<Monitor>,
}

impl Engine {
    pub(crate) fn new(
        inner: Arc<dyn ExecutionEngine>,
        executor: Tracker,
        monitor: Option<Monitor>,
    ) -> Self {
        Self { inner, executor, jobs: Mutex::default(), _monitor: monitor }
    }

    fn job(&self, id: &str) -> Result<Arc<Tracker>> {
        let mut jobs = self.jobs.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(job) = jobs.get(id).and_then(Weak::upgrade) {
            return Ok(job);
        }
        jobs.retain(|_, job| job.strong_count() > 0);
        let job = self.executor.child(&id[..id.floor_char_boundary(MAX_NAME)]).build();
        let job = Arc::new(job.map_err(|error| DataFusionError::External(error.into()))?);
        jobs.insert(id.to_owned(), Arc::downgrade(&job));
        Ok(job)
    }
}

/// The most partitions that any node of `plan` has.
fn most_partitions(plan: &Arc<dyn ExecutionPlan>) -> usize {
    let own = plan.properties().output_partitioning().partition_count().max(1);
    plan.children().into_iter().map(most_partitions).fold(own, usize::max)
}

impl ExecutionEngine for Engine {
    fn create_query_stage_exec(
        &self,
        job_id: JobId,
        stage_id: usize,
        task_id: usize,
        global_output_partition_ids: Vec<usize>,
        plan: Arc<dyn ExecutionPlan>,
        work_dir: &str,
        config: &SessionConfig,
    ) -> Result<Arc<dyn QueryStageExecutor>> {
        let job = self.job(job_id.as_str())?;
        let scope =
            QueryScope::new(job.child(&format!("stage-{stage_id}-task-{task_id}")).query())?;
        let partitions = plan.children().into_iter().map(most_partitions).max().unwrap_or(1);
        let inner = self.inner.create_query_stage_exec(
            job_id,
            stage_id,
            task_id,
            global_output_partition_ids,
            with_scoped_inputs(plan, &scope)?,
            work_dir,
            config,
        )?;
        Ok(Arc::new(Task { inner, scope, partitions, _job: job }))
    }
}
