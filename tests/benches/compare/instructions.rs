//! The instructions of an operation, counted by valgrind. CI fails if ours grow.

use std::process::Command;

use crate::contenders::{Case, Contenders};

/// Each row's title, contender, case and size, and for ours its count on x86-64 with Rust 1.95.
const ROWS: [(&str, &str, &str, usize, Option<u64>); 23] = [
    ("A 64-byte pair: bare jemalloc", "bare", "pair", 64, None),
    ("The cache with no accounting", "cached", "pair", 64, None),
    ("ClickHouse's rule", "clickhouse", "pair", 64, None),
    ("`cap`", "cap", "pair", 64, None),
    ("heapledger", "tagged", "pair", 64, Some(93)),
    ("Without owners", "bound", "pair", 64, Some(95)),
    ("Over the system's allocator", "system", "pair", 64, Some(103)),
    ("Beneath `refuse_from(0)`", "tagged", "threshold-pair", 64, Some(93)),
    ("Refusable", "tagged", "refusable-pair", 64, Some(224)),
    ("Mixed sizes", "tagged", "mixed", 0, Some(134)),
    ("An 8 KiB pair", "tagged", "pair", 8192, Some(302)),
    ("The same in a troubled process", "tagged", "neighboured-pair", 8192, Some(302)),
    ("The same beneath `refuse_from(0)`", "tagged", "threshold-pair", 8192, Some(318)),
    ("A 32 KiB pair", "tagged", "pair", 32_768, Some(696)),
    ("The same at depth 15", "tagged", "deep-pair", 32_768, Some(697)),
    ("A block in one of 3 scopes, and its free elsewhere", "tagged", "evict", 3, Some(780)),
    ("The same among 100", "tagged", "evict", 100, Some(806)),
    ("A short scope with 4 pairs, among 40", "tagged", "short-scopes", 40, Some(860)),
    ("A scope that replaces 6 shared entries", "tagged", "shared-cache", 200, Some(1948)),
    ("A checkpoint", "tagged", "checkpoint", 0, Some(68)),
    ("An empty scope", "tagged", "empty-scope", 0, Some(75)),
    ("Entering and leaving a scope", "tagged", "switch", 4, Some(700)),
    ("Creating and dropping a tracker", "tagged", "create", 1000, Some(1872)),
];
/// A whole number of the rounds of `evict`.
const OPERATIONS: usize = 6 << 15;

fn count(contenders: &Contenders, case: Case) -> u64 {
    let log = contenders.folder.join("callgrind.out");
    let line = contenders.command_line(case);
    let mut valgrind = Command::new("valgrind");
    valgrind.args(["-q", "--tool=callgrind", &format!("--callgrind-out-file={}", log.display())]);
    assert!(valgrind.args(line).output().unwrap().status.success());
    let log = std::fs::read_to_string(log).unwrap();
    log.lines().find_map(|line| line.strip_prefix("summary: ")?.parse().ok()).unwrap()
}

/// Unless it was `asked_for` by name, this part is left out where valgrind is missing.
pub fn report(contenders: &Contenders, asked_for: bool) -> Result<(), String> {
    if let Err(error) = Command::new("valgrind").arg("--version").output() {
        let message = format!("counting instructions needs valgrind: {error}");
        if asked_for {
            return Err(message);
        }
        eprintln!("{message}");
        return Ok(());
    }
    println!("\n| Operation | Instructions |\n|---|---|");
    let mut grown: Vec<String> = Vec::new();
    for (title, contender, name, size, recorded) in ROWS {
        // The difference between two runs leaves out the start and the end of the program.
        let [once, twice] = [OPERATIONS, 2 * OPERATIONS].map(|operations| {
            count(contenders, Case { contender, name, threads: 1, operations, size })
        });
        let now: u64 = ((twice - once) as f64 / OPERATIONS as f64).round() as u64;
        println!("| {title} | {now} |");
        // The longer operations vary a little with where their memory lies.
        if let Some(before) =
            recorded.filter(|it| cfg!(target_arch = "x86_64") && now > it + it / 200)
        {
            grown.push(format!(
                "`{name}` of `{contender}` grew from {before} instructions to {now}"
            ));
        }
    }
    if grown.is_empty() { Ok(()) } else { Err(grown.join("\n")) }
}
