//! Every contender's time over bare jemalloc's.

use crate::contenders::{ALL, Case, Contenders};
use crate::{Options, plot};

/// Each workload, the threads that it is run with, and the operations of each thread.
const WORKLOADS: [(&str, &[usize], usize); 8] = [
    ("pair", &[1, 2], 4_000_000),
    ("alloc-only", &[1], 2_000_000),
    ("free-only", &[1], 2_000_000),
    ("new-delete", &[1], 4_000_000),
    ("mixed", &[1, 2], 2_000_000),
    ("hand-off", &[2], 1_024_000),
    ("json", &[1], 400),
    ("service", &[2], 10_000),
];

pub fn report(contenders: &Contenders, options: &Options) -> Result<(), String> {
    println!("\n| Time over bare | Threads | Bare, ns | {} |", ALL[1..].join(" | "));
    println!("|{}", "---|".repeat(2 + ALL.len()));
    let mut rows: Vec<(String, Vec<f64>)> = Vec::new();
    for (name, threads, operations) in WORKLOADS {
        for threads in options.threads.as_ref().map_or(threads, std::slice::from_ref) {
            let threads = if name == "hand-off" { threads.next_multiple_of(2) } else { *threads };
            // An operation of the last two is a whole document or request.
            let operations =
                options.operations.filter(|_| operations > 10_000).unwrap_or(operations);
            let size = options.size.unwrap_or(64);
            let [bare, ratios @ ..] = contenders.compare(ALL.map(|contender| Case {
                contender,
                name,
                threads,
                operations,
                size,
            }));
            let cells: Vec<String> = ratios.iter().map(|ratio| format!("{ratio:.2}")).collect();
            println!("| {name} | {threads} | {bare:.1} | {} |", cells.join(" | "));
            if ["pair", "mixed", "json", "service"].contains(&name) {
                rows.push((
                    format!("{name}, {threads} thread{}", if threads > 1 { "s" } else { "" }),
                    ratios.to_vec(),
                ));
            }
        }
    }
    let Some(file) = &options.plot else { return Ok(()) };
    std::fs::write(file, plot::bars(&ALL[1..], &rows)).map_err(|error| format!("{file}: {error}"))
}
