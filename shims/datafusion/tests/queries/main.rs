//! Real queries on TPC-H files, checked against plain DataFusion and a separate count of the heap.

#[path = "../../examples/tpch/data.rs"]
mod data;
mod engine;
mod files;
mod footers;
mod limits;
#[path = "../../examples/tpch/meter.rs"]
mod meter;
#[path = "../../examples/tpch/queries.rs"]
mod queries;
mod remote;
mod tasks;

use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, PoisonError};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};
use heapledger::MIB;
use heapledger_datafusion::{Query, install_with_tracer};
// The zstd of DataFusion 55 has no other allocator than `malloc`.
#[cfg(feature = "datafusion-55")]
use heapledger_malloc as _;

static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
    install_with_tracer(&tasks::OwnTracer).unwrap();
    let folder = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("tpch");
    let _ = std::fs::remove_dir_all(&folder);
    data::write(&folder, 0.03).unwrap();
    folder
});

/// Runs one test at a time, since the meter counts the whole process.
fn alone(test: impl Future<Output = Result<()>>) {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    LazyLock::force(&FOLDER);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    runtime.block_on(test).unwrap();
}

async fn session_with(config: SessionConfig, runtime: RuntimeEnvBuilder) -> Result<SessionContext> {
    let session = SessionContext::new_with_config_rt(config, runtime.build_arc()?);
    data::register(&session, &FOLDER).await?;
    Ok(session)
}

async fn session() -> Result<SessionContext> {
    session_with(data::config(), RuntimeEnvBuilder::new()).await
}

fn limited(session: &SessionContext, limit: usize) -> Result<Query> {
    Query::new(session, heapledger::root().child("query").limit(limit))
}

async fn rows(query: &Query, sql: &str) -> Result<Vec<RecordBatch>> {
    query.run(queries::collect(query.context(), sql)).await
}

async fn assert_right(session: &SessionContext, sql: &str, rows: &[RecordBatch]) -> Result<()> {
    assert!(rows.iter().any(|batch| batch.num_rows() > 0), "no rows for {sql}");
    assert_eq!(queries::lines(rows)?, queries::lines(&queries::collect(session, sql).await?)?);
    Ok(())
}

async fn assert_charged(session: &SessionContext, sql: &str) -> Result<()> {
    let query = Query::new(session, heapledger::root().child("query").cap(0))?;
    let (rows, growth) = meter::growth(rows(&query, sql)).await;
    let share = query.tracker().peak() as f64 / growth as f64;
    assert!(growth > MIB && share >= 0.95, "{share} of {growth} bytes for {sql}");
    assert_right(session, sql, &rows?).await
}

#[track_caller]
fn assert_exhausted<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("it should have run out of memory");
    assert!(matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)), "{error:?}");
    assert!(error.to_string().contains(words), "{error}");
}
