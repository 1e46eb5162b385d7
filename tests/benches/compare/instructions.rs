//! The instructions of a 64-byte pair, counted by valgrind. CI fails if ours grow.

use std::process::Command;

use crate::contenders::{ALL, Case, Contenders};

/// What each of ours adds to bare jemalloc's pair on x86-64, with Rust 1.95.
const RECORDED: [(&str, u64); 2] = [("tagged", 43), ("bound", 34)];
const PAIRS: usize = 2_000_000;

fn count(contenders: &Contenders, contender: &'static str, operations: usize) -> u64 {
    let log = contenders.folder.join("callgrind.out");
    let line =
        contenders.command_line(Case { contender, name: "pair", threads: 1, operations, size: 64 });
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
    // The difference between two runs leaves out the start and the end of the program.
    let per_pair = ALL.map(|contender| {
        let extra = count(contenders, contender, 2 * PAIRS) - count(contenders, contender, PAIRS);
        (extra as f64 / PAIRS as f64).round() as u64
    });
    let added = per_pair.map(|count| count - per_pair[0]);
    let cells: Vec<String> = added[1..].iter().map(u64::to_string).collect();
    println!(
        "\n| Instructions | Bare | {} |\n|{}",
        ALL[1..].join(" | "),
        "---|".repeat(1 + ALL.len())
    );
    println!("| Added to a pair | {} | {} |", per_pair[0], cells.join(" | "));
    for ((contender, recorded), now) in RECORDED.into_iter().zip(&added[1..]) {
        if cfg!(target_arch = "x86_64") && *now > recorded {
            return Err(format!("`{contender}` grew from {recorded} added instructions to {now}"));
        }
    }
    Ok(())
}
