//! Runs the TPC-H queries under a memory limit, with DataFusion's pool and with heapledger's, and
//! prints how far the heap really grew.
//!
//! `cargo run --example tpch -- SCALE LIMIT_MIB [QUERY...]`

mod data;
mod meter;
mod queries;

use std::error::Error;
use std::time::Duration;

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use heapledger::{Builder, MIB, Tracker};
use heapledger_datafusion::Query;
use tokio::runtime::Handle;

const USAGE: &str = "usage: tpch SCALE LIMIT_MIB [QUERY...], with queries from 1 to 22";

/// One pool's peak over limit for each query, and how many of them it answered.
#[derive(Default)]
struct Column {
    ratios: Vec<f64>,
    answered: usize,
}

impl Column {
    /// Records a run and returns its cells. Wrong rows, or any failure but for memory, are errors.
    fn add(
        &mut self,
        rows: Result<Vec<RecordBatch>>,
        right: &[String],
        ratio: f64,
    ) -> Result<String> {
        self.ratios.push(ratio);
        match rows {
            Ok(rows) if queries::lines(&rows)? == right => {
                self.answered += 1;
                Ok(format!("{ratio:.2} | rows"))
            }
            Ok(_) => Err(DataFusionError::Execution("the rows are wrong".into())),
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                Ok(format!("{ratio:.2} | fails"))
            }
            Err(error) => Err(error),
        }
    }

    fn summary(mut self) -> String {
        self.ratios.sort_by(f64::total_cmp);
        let count = self.ratios.len();
        let median = (self.ratios[(count - 1) / 2] + self.ratios[count / 2]) / 2.0;
        let worst = self.ratios[count - 1];
        format!("median {median:.2}, worst {worst:.2}, {} of {count} answered", self.answered)
    }
}

async fn tracked(
    session: &SessionContext,
    tracker: Builder<'_>,
    sql: &str,
) -> Result<(Result<Vec<RecordBatch>>, Tracker)> {
    let query = Query::new(session, tracker)?;
    let rows = query.run(queries::collect(query.context(), sql)).await;
    Ok((rows, query.finish().await))
}

/// Waits for aborted tasks too, so that their memory is not there when the next run starts.
async fn untracked(session: &SessionContext, sql: &str) -> Result<Vec<RecordBatch>> {
    let rows = queries::collect(session, sql).await;
    while Handle::current().metrics().num_alive_tasks() > 0 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    rows
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [scale, limit, numbers @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    let scale = scale.parse().ok().filter(|scale| *scale >= 0.001).ok_or(USAGE)?;
    let limit = limit.parse().ok().and_then(|mib| MIB.checked_mul(mib)).ok_or(USAGE)?;
    let number = |text: &String| text.parse().ok().filter(|number| (1..=22).contains(number));
    let mut numbers: Vec<usize> = numbers.iter().map(number).collect::<Option<_>>().ok_or(USAGE)?;
    if numbers.is_empty() {
        numbers.extend(1..=22);
    }

    let folder = tempfile::tempdir()?;
    data::write(folder.path(), scale)?;
    let session = SessionContext::new_with_config(data::config());
    data::register(&session, folder.path()).await?;
    // The stock pool gets the same setting for sorts that a `Query` gives itself.
    let limited = SessionContext::new_with_config_rt(
        data::config().with_sort_spill_reservation_bytes(limit / 16 / data::PARTITIONS),
        RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc()?,
    );
    data::register(&limited, folder.path()).await?;

    println!("| Query | No limit, MiB | On the tracker | Stock | | heapledger | |");
    println!("|--:|--:|--:|--:|---|--:|---|");
    let (mut stock, mut ours) = (Column::default(), Column::default());
    for number in numbers {
        let (sql, root) = (queries::text(number), heapledger::root());
        // With cap 0 the tracker's peak is exact.
        let (run, need) = meter::growth(tracked(&session, root.child("free").cap(0), &sql)).await;
        let (rows, tracker) = run?;
        let (right, share) = (queries::lines(&rows?)?, tracker.peak() as f64 / need as f64);

        let (rows, peak) = meter::growth(untracked(&limited, &sql)).await;
        let stock = stock.add(rows, &right, peak as f64 / limit as f64)?;
        let (run, peak) =
            meter::growth(tracked(&session, root.child("held").limit(limit), &sql)).await;
        let ours = ours.add(run?.0, &right, peak as f64 / limit as f64)?;
        let (need, share) = (need as f64 / MIB as f64, share * 100.0);
        println!("| {number} | {need:.1} | {share:.1}% | {stock} | {ours} |");
    }
    println!("\nStock: {}.\nheapledger: {}.", stock.summary(), ours.summary());
    Ok(())
}
