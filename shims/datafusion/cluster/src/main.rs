//! Runs TPC-H on a Ballista cluster beside a query that wants several times an executor's limit,
//! on stock executors and on ours, and prints what became of each.

#[path = "../../examples/tpch/data.rs"]
mod data;
mod processes;
#[path = "../../examples/tpch/queries.rs"]
mod queries;

use std::cell::Cell;
use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use ballista::prelude::{SessionConfigExt, SessionContextExt};
use cluster::LIMIT;
use datafusion::execution::SessionStateBuilder;
use datafusion::prelude::{SessionConfig, SessionContext};

use crate::processes::Cluster;

type Outcome<T> = Result<T, Box<dyn Error>>;

const SCALE: f64 = 0.2;
/// The most that one of our executors may have resident, over its limit.
const WORST_PEAK: f64 = 1.25;
/// Only a cluster that hangs takes this long.
const PATIENCE: Duration = Duration::from_secs(900);

struct Greedy {
    name: &'static str,
    sql: &'static str,
    partitions: usize,
    can_spill: bool,
}

const GROUPING: &str = "select count(*), sum(length(text) * n) from (select text, count(*) n from \
    (select l_orderkey || repeat(l_comment, 64) text from lineitem) group by text)";

/// Each holds 1.2 million strings of about 1.7 KiB, which is four times an executor's limit.
const GREEDY: [Greedy; 4] = [
    Greedy { name: "A grouping in 64 partitions", sql: GROUPING, partitions: 64, can_spill: true },
    // Ballista decodes the whole of a remote partition before it passes any of it on.
    Greedy { name: "The same in 4", sql: GROUPING, partitions: 4, can_spill: false },
    Greedy {
        name: "`array_agg`, which cannot spill",
        sql: "select array_agg(repeat(l_comment, 64)) is null from lineitem",
        partitions: 4,
        can_spill: false,
    },
    Greedy {
        name: "A window, which asks no pool",
        sql: "select max(length(text) + total) from (select text, sum(l_tax) over () total \
            from (select l_tax, repeat(l_comment, 64) text from lineitem))",
        partitions: 4,
        can_spill: false,
    },
];

/// Each query has a client of its own.
async fn answer(url: &str, folder: &Path, sql: &str, partitions: usize) -> Outcome<Vec<String>> {
    let config = SessionConfig::new_with_ballista().with_target_partitions(partitions);
    let state = SessionStateBuilder::new().with_config(config).with_default_features().build();
    let session = SessionContext::remote_with_state(url, state).await?;
    data::register(&session, folder).await?;
    Ok(queries::lines(&queries::collect(&session, sql).await?)?)
}

/// The answers of plain DataFusion, without a limit.
struct Answers {
    tpch: Vec<Vec<String>>,
    /// Those of the greedy queries that can spill.
    greedy: Vec<Option<Vec<String>>>,
}

impl Answers {
    async fn new(folder: &Path) -> Outcome<Self> {
        let session = SessionContext::new_with_config(data::config());
        data::register(&session, folder).await?;
        let answer = async |sql: &str| queries::lines(&queries::collect(&session, sql).await?);
        let (mut tpch, mut greedy) = (Vec::new(), Vec::new());
        for number in 1..=22 {
            tpch.push(answer(&queries::text(number)).await?);
        }
        for query in &GREEDY {
            greedy.push(if query.can_spill { Some(answer(query.sql).await?) } else { None });
        }
        Ok(Self { tpch, greedy })
    }
}

struct Run {
    /// How many TPC-H queries ran, and how many of them gave the right rows.
    queries: usize,
    right: usize,
    greedy: Option<Outcome<Vec<String>>>,
    peak: f64,
    seconds: f64,
}

/// TPC-H's queries run one after another, until each has run and the greedy one has ended.
async fn run(
    executor: &str,
    folder: &Path,
    greedy: Option<&Greedy>,
    answers: &Answers,
) -> Outcome<Run> {
    let work = tempfile::tempdir()?;
    let mut cluster = Cluster::start(executor, work.path()).await?;
    let (url, started, has_ended) = (&cluster.url, Instant::now(), Cell::new(greedy.is_none()));
    let tpch = async {
        let (mut queries, mut right) = (0, 0);
        while queries < 22 || !has_ended.get() {
            let number = queries % 22 + 1;
            match answer(url, folder, &queries::text(number), data::PARTITIONS).await {
                Ok(rows) if rows == answers.tpch[number - 1] => right += 1,
                Ok(_) => eprintln!("{executor}: query {number} gave the wrong rows"),
                Err(error) => eprintln!("{executor}: query {number}: {error}"),
            }
            queries += 1;
        }
        (queries, right)
    };
    let beside = async {
        let outcome = answer(url, folder, greedy?.sql, greedy?.partitions).await;
        has_ended.set(true);
        Some(outcome)
    };
    let both = async { tokio::join!(tpch, beside) };
    let ((queries, right), greedy) = tokio::time::timeout(PATIENCE, both).await?;
    let (peak, seconds) = (cluster.peak()? as f64 / LIMIT as f64, started.elapsed().as_secs_f64());
    Ok(Run { queries, right, greedy, peak, seconds })
}

impl Run {
    fn print(&self, executor: &str, beside: &str) {
        let Self { queries, right, greedy, peak, seconds } = self;
        let fate =
            greedy.as_ref().map_or("", |rows| if rows.is_ok() { "Answered" } else { "Fails" });
        println!(
            "| {beside} | {executor} | {peak:.2} | {fate} | {right} of {queries} | {seconds:.1} |"
        );
    }

    /// `rows` is the greedy query's answer if it should spill, and `None` if it should fail.
    fn check(&self, rows: Option<&Vec<String>>) -> Outcome<()> {
        if self.right < self.queries || self.peak > WORST_PEAK {
            return Err("a TPC-H query was not answered, or an executor outgrew its limit".into());
        }
        let is_clear =
            |text: &str| text.contains("ResourcesExhausted") && text.contains("root/executor/");
        match &self.greedy {
            None => Ok(()),
            Some(Ok(given)) if Some(given) == rows => Ok(()),
            Some(Err(error)) if rows.is_none() && is_clear(&error.to_string()) => Ok(()),
            Some(outcome) => Err(format!("the greedy query gave {outcome:?}").into()),
        }
    }
}

#[tokio::main]
async fn main() -> Outcome<()> {
    env_logger::init();
    match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => {}
        [mode, port] if mode == "scheduler" => return processes::schedule(port.parse()?).await,
        _ => return Err("cluster takes no arguments".into()),
    }
    let folder = tempfile::tempdir()?;
    data::write(folder.path(), SCALE)?;
    let answers = Answers::new(folder.path()).await?;

    println!("| Beside TPC-H | Executor | Peak over limit | That query | TPC-H right | Seconds |");
    println!("|---|---|--:|---|--:|--:|");
    let greedy =
        GREEDY.iter().zip(&answers.greedy).map(|(query, rows)| (Some(query), rows.as_ref()));
    let cases: Vec<_> = [(None, None)].into_iter().chain(greedy).collect();
    let name = |query: Option<&Greedy>| query.map_or("Nothing", |query| query.name);
    for &(query, rows) in &cases {
        let ours = run("held-executor", folder.path(), query, &answers).await?;
        ours.print("Ours", name(query));
        ours.check(rows)?;
    }
    for (query, _) in cases {
        run("stock-executor", folder.path(), query, &answers).await?.print("Stock", name(query));
    }
    Ok(())
}
