//! An engine with its own runtime, which polls its plans in its own tasks.

use std::sync::Arc;

use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use heapledger::{KIB, MIB};
use heapledger_datafusion::{QueryScope, charge_caches, charge_reads};

use crate::*;

/// The outcome, and the share of the heap's growth that was on the query's tracker.
async fn execute(sql: &str, limit: usize) -> Result<(Result<Vec<RecordBatch>>, f64)> {
    let mut runtime = RuntimeEnv::default();
    charge_reads(&mut runtime);
    charge_caches(&mut runtime)?;
    let planner = SessionContext::new_with_config_rt(data::config(), Arc::new(runtime.clone()));
    data::register(&planner, &FOLDER).await?;
    let plan = planner.sql(sql).await?.create_physical_plan().await?;

    let scope = QueryScope::new(heapledger::root().child("query").limit(limit).cap(0))?;
    let mut config = data::config();
    scope.hold(&mut runtime, &mut config)?;
    let context = TaskContext::default().with_runtime(Arc::new(runtime));
    let stream = scope.execute(&*plan, 0, Arc::new(context.with_session_config(config)))?;
    let (rows, growth) = meter::growth(tokio::spawn(stream.try_collect())).await;
    drop(plan);
    let tracker = scope.finish().await;
    assert!(tracker.used_exact() < 128 * KIB, "{}", tracker.used_exact());
    Ok((rows.unwrap(), tracker.peak() as f64 / growth as f64))
}

#[test]
fn its_plans_are_charged_and_held_to_the_limit() {
    alone(async {
        let sql = "select count(distinct l_orderkey), max(l_comment) from lineitem where l_tax > 0";
        let (rows, share) = execute(sql, 64 * MIB).await?;
        assert!(share >= 0.95, "{share}");
        assert_right(&session().await?, sql, &rows?).await?;

        let (rows, _) = execute("select array_agg(value) from range(100000000)", 8 * MIB).await?;
        assert_exhausted(rows, "its limit is 8 MiB");
        Ok(())
    });
}
