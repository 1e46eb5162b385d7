//! Runs the TPC-H queries under a memory limit, with DataFusion's pool and with heapledger's, and
//! prints how far the heap really grew.
//!
//! `cargo run --example tpch -- SCALE LIMIT_MIB[,LIMIT_MIB...] [QUERY...]`

mod data;
mod meter;
mod queries;
#[cfg(feature = "datafusion-55")]
mod zstd;

use std::error::Error;
use std::time::{Duration, Instant};

use datafusion::arrow::array::RecordBatch;
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::prelude::SessionContext;
use heapledger::{Builder, Bytes, MIB, Tracker};
use heapledger_datafusion::{Query, cache_tracker};
use tokio::runtime::Handle;

const USAGE: &str =
    "usage: tpch SCALE LIMIT_MIB[,LIMIT_MIB...] [QUERY...], with queries from 1 to 22";

/// One pool's peak over limit for each query, and how many of them it answered.
#[derive(Default)]
struct Column {
    ratios: Vec<f64>,
    answered: usize,
    time: Duration,
    /// The queries that failed although their peak without a limit was within this one.
    failed_within: Vec<usize>,
}

/// What a query does without a limit.
struct Free {
    number: usize,
    rows: Vec<String>,
    peak: usize,
}

impl Column {
    /// Records a run and returns its cell. Wrong rows, or any failure but for memory, are errors.
    async fn add(
        &mut self,
        run: impl Future<Output = Result<Vec<RecordBatch>>>,
        free: &Free,
        limit: usize,
    ) -> Result<String> {
        let started = Instant::now();
        let (rows, peak) = meter::growth(run).await;
        self.time += started.elapsed();
        let ratio = peak as f64 / limit as f64;
        self.ratios.push(ratio);
        match rows {
            Ok(rows) if queries::lines(&rows)? == free.rows => {
                self.answered += 1;
                Ok(format!("{ratio:.2}"))
            }
            Ok(_) => Err(DataFusionError::Execution("the rows are wrong".into())),
            Err(error) if matches!(error.find_root(), DataFusionError::ResourcesExhausted(_)) => {
                if free.peak <= limit {
                    eprintln!("Query {} needs less than its limit, but: {error}", free.number);
                    self.failed_within.push(free.number);
                }
                Ok(format!("{ratio:.2} ✗"))
            }
            Err(error) => Err(error),
        }
    }

    fn summary(mut self) -> String {
        self.ratios.sort_by(f64::total_cmp);
        let count = self.ratios.len();
        let median = (self.ratios[(count - 1) / 2] + self.ratios[count / 2]) / 2.0;
        let worst = self.ratios[count - 1];
        format!(
            "median {median:.2}, worst {worst:.2}, {} of {count} answered in {:.2?}, \
             failed though they fit: {:?}",
            self.answered, self.time, self.failed_within
        )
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

/// Every run starts without cached footers, and so has to fill the cache.
fn forget_footers(session: &SessionContext) {
    session.runtime_env().cache_manager.get_file_metadata_cache().clear();
}

#[tokio::main(worker_threads = 2)]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [scale, limits, numbers @ ..] = &arguments[..] else { return Err(USAGE.into()) };
    let scale = scale.parse().ok().filter(|scale| *scale >= 0.001).ok_or(USAGE)?;
    let bytes = |text: &str| text.trim().parse().ok().and_then(|mib| MIB.checked_mul(mib));
    let limits: Vec<usize> = limits.split(',').map(bytes).collect::<Option<_>>().ok_or(USAGE)?;
    let number = |text: &String| text.parse().ok().filter(|number| (1..=22).contains(number));
    let mut numbers: Vec<usize> = numbers.iter().map(number).collect::<Option<_>>().ok_or(USAGE)?;
    if numbers.is_empty() {
        numbers.extend(1..=22);
    }

    let folder = tempfile::tempdir()?;
    data::write(folder.path(), scale)?;
    let session = SessionContext::new_with_config(data::config());
    data::register(&session, folder.path()).await?;
    let mut columns = Vec::new();
    print!("| Query | No limit, MiB | On the trackers |");
    for &limit in &limits {
        // The stock pool gets the same setting for sorts that a `Query` gives itself.
        let limited = SessionContext::new_with_config_rt(
            data::config().with_sort_spill_reservation_bytes(limit / 16 / data::PARTITIONS),
            RuntimeEnvBuilder::new().with_memory_limit(limit, 1.0).build_arc()?,
        );
        data::register(&limited, folder.path()).await?;
        columns.push((limit, limited, Column::default(), Column::default()));
        print!(" Stock, {0} | Ours, {0} |", Bytes(limit));
    }
    println!("\n|--:|--:|--:|{}", ":--|:--|".repeat(limits.len()));

    let (root, caches) = (heapledger::root(), cache_tracker()?);
    for number in numbers {
        let sql = queries::text(number);
        forget_footers(&session);
        let cached = caches.used_exact();
        // With cap 0 the tracker's peak is exact.
        let (run, peak) = meter::growth(tracked(&session, root.child("free").cap(0), &sql)).await;
        let (rows, tracker) = run?;
        let share = (tracker.peak() + caches.used_exact() - cached) as f64 / peak as f64;
        let free = Free { number, rows: queries::lines(&rows?)?, peak };
        let mut line =
            format!("| {number} | {:.1} | {:.1}% |", peak as f64 / MIB as f64, share * 100.0);

        for (limit, limited, stock, ours) in &mut columns {
            forget_footers(limited);
            let stock = stock.add(untracked(limited, &sql), &free, *limit).await?;
            forget_footers(&session);
            let held = root.child("held").limit(*limit);
            let run = async { tracked(&session, held, &sql).await?.0 };
            line += &format!(" {stock} | {} |", ours.add(run, &free, *limit).await?);
        }
        println!("{line}");
    }
    for (limit, _, stock, ours) in columns {
        println!("\n{}\nStock: {}.\nOurs: {}.", Bytes(limit), stock.summary(), ours.summary());
    }
    Ok(())
}
