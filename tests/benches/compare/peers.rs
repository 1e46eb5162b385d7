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

/// Each row's title and case, and the operations and owners that it is run with.
const AMONG_OWNERS: [(&str, &str, usize, usize); 7] = [
    ("Short scopes of 40 trackers in turn, 4 pairs in each", "short-scopes", 500_000, 40),
    ("Short scopes that each replace 6 entries of a shared cache", "shared-cache", 200_000, 200),
    ("One scope that replaces the entries of 200 owners", "replace", 524_288, 200),
    ("Frees of 3 owners' blocks, interleaved", "evict", 524_288, 3),
    ("The same of 100 owners", "evict", 524_288, 100),
    ("The same of 10,000 owners", "evict", 262_144, 10_000),
    ("The same of 10,000 dropped owners", "evict-dropped", 262_144, 10_000),
];

pub fn report_owners(contenders: &Contenders) {
    println!("\n| Time over bare | Bare, ns | tagged | clickhouse | cap |\n|---|---|---|---|---|");
    for (title, name, operations, size) in AMONG_OWNERS {
        let case = |contender: &'static str| Case { contender, name, threads: 1, operations, size };
        let [bare, tagged, clickhouse, cap] =
            contenders.compare(["bare", "tagged", "clickhouse", "cap"].map(case));
        println!("| {title} | {bare:.1} | {tagged:.2} | {clickhouse:.2} | {cap:.2} |");
    }
}
