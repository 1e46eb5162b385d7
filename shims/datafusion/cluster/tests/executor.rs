//! The engine that `hold_to` sets, called as an executor calls it.

use std::sync::Arc;
use std::time::Duration;

use ballista_core::execution_plans::ShuffleWriterExec;
use ballista_executor::execution_engine::QueryStageExecutor;
use ballista_executor::executor_process::ExecutorProcessConfig;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use heapledger::{GIB, MIB, Tracked, Tracker};
use heapledger_ballista::hold_to;
use tempfile::TempDir;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

struct Executor {
    config: ExecutorProcessConfig,
    tracker: Tracker,
    folder: TempDir,
}

impl Executor {
    fn new() -> Result<Self> {
        let mut config = ExecutorProcessConfig::default();
        let tracker = hold_to(&mut config, GIB)?;
        Ok(Self { config, tracker, folder: tempfile::tempdir()? })
    }

    async fn task(&self, job: &str, sql: &str) -> Result<Arc<dyn QueryStageExecutor>> {
        let session = SessionConfig::new().with_target_partitions(1);
        let planner = SessionContext::new_with_config(session.clone());
        let plan = planner.sql(sql).await?.create_physical_plan().await?;
        let folder = self.folder.path().to_str().unwrap();
        let writer = Arc::new(ShuffleWriterExec::try_new(job.into(), 1, plan, folder.into())?);
        let engine = self.config.override_execution_engine.as_ref().unwrap();
        engine.create_query_stage_exec(job.into(), 1, 2, vec![0], writer, folder, &session)
    }
}

fn context(share: usize) -> Result<Arc<TaskContext>> {
    let runtime = RuntimeEnvBuilder::new().with_memory_limit(share, 1.0).build_arc()?;
    Ok(Arc::new(TaskContext::default().with_runtime(runtime)))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_task_over_its_share_fails_by_name_and_the_next_one_runs() -> Result<()> {
    let executor = Executor::new()?;
    let greedy = executor.task("job-7", "select sum(value) over () from range(100000000)").await?;
    let error = greedy.execute_query_stage(2, context(8 * MIB)?).await.unwrap_err();
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error:?}");
    assert!(error.to_string().contains("root/executor/job-7/stage-1-task-2"), "{error}");

    // A job's id may be longer than a tracker's name.
    let modest = executor.task(&"é".repeat(40), "select * from range(1000)").await?;
    assert_eq!(modest.execute_query_stage(2, context(8 * MIB)?).await?[0].num_rows, 1000);
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn an_aborted_task_gives_its_memory_back() -> Result<()> {
    let executor = Executor::new()?;
    // It holds its first range, and then would scan the second for ever.
    let endless = "select sum(value) over () from (select * from range(2000000) union all \
        select * from range(9000000000000000000) where value % 1000000007 = 1)";
    let task = executor.task("job", endless).await?;
    let until = async |is_so: fn(usize) -> bool| {
        while !is_so(executor.tracker.used_exact()) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        outcome = task.execute_query_stage(2, context(256 * MIB)?) => panic!("{outcome:?}"),
        () = until(|used| used > 8 * MIB) => {}
    }
    let freed = tokio::time::timeout(Duration::from_secs(120), until(|used| used < MIB));
    freed.await.expect("the task's writer is still running");
    Ok(())
}

#[test]
fn tasks_share_the_lesser_of_the_fraction_and_the_pool_size() -> Result<()> {
    let half = GIB as u64 / 2;
    for (own, share) in [(None, half), (Some(0), half), (Some(4 * half), half), (Some(99), 99)] {
        let mut config = ExecutorProcessConfig {
            memory_pool_fraction: 0.5,
            memory_pool_size: own,
            ..ExecutorProcessConfig::default()
        };
        assert_eq!(hold_to(&mut config, GIB)?.limit(), Some(GIB));
        assert_eq!(config.memory_pool_size, Some(share));
    }
    Ok(())
}

#[test]
fn an_executor_keeps_its_own_margin_beneath_its_container() -> Result<()> {
    let physical = heapledger::pressure::Reader::new("/").read().unwrap().physical;
    for given in [physical, usize::MAX] {
        let mut config = ExecutorProcessConfig::default();
        let limit = hold_to(&mut config, given)?.limit().unwrap();
        assert!((physical / 100 * 84..=physical / 100 * 85).contains(&limit));
        assert!(config.memory_pool_size < Some(limit as u64));
    }
    Ok(())
}

#[test]
fn bad_settings_are_named_and_change_nothing() {
    let mut config = ExecutorProcessConfig::default();
    assert!(hold_to(&mut config, 512).unwrap_err().to_string().contains("not 512 B"));
    config.memory_pool_fraction = 70.0;
    assert!(hold_to(&mut config, GIB).unwrap_err().to_string().contains("memory_pool_fraction"));
    assert!(config.override_execution_engine.is_none() && config.memory_pool_size.is_none());
}
