//! Profiles a program whose holders are known, and compares the estimates with the truth.
//!
//! `cargo run --example holders -- heap.pb.gz heap.folded` also saves the profile under each name.

use std::collections::BTreeMap;
use std::error::Error;
use std::hint::black_box;

use heapledger::{Bytes, Jemalloc, KIB, MIB, Tracked, profile};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

/// A few blocks, each larger than the interval.
#[inline(never)]
fn load_columns() -> Vec<Vec<u8>> {
    // A tail call would leave this function off the stack.
    black_box((0..64).map(|_| vec![0; 4 * MIB]).collect())
}

/// Blocks a little smaller than the interval.
#[inline(never)]
fn fill_page_cache() -> Vec<Vec<u8>> {
    black_box((0..5000).map(|_| vec![0; 16 * KIB]).collect())
}

/// A million small blocks of several sizes.
#[inline(never)]
fn build_index() -> BTreeMap<u32, String> {
    let mut index = BTreeMap::new();
    for key in 0..800_000 {
        index.insert(key, "k".repeat(8 + key as usize % 60));
    }
    index
}

/// Blocks that are resized many times.
#[inline(never)]
fn collect_logs() -> Vec<String> {
    let mut logs = vec![String::new(); 20_000];
    for _ in 0..60 {
        logs.iter_mut().for_each(|log| log.push_str("GET /orders/17 200 1532 bytes in 0.8 ms\n"));
    }
    logs
}

/// It allocates more than all the others, and holds nothing.
#[inline(never)]
fn churn() {
    (0..100_000).for_each(|turn| drop(black_box(vec![1u8; 1 + turn % 8000])));
}

fn main() -> Result<(), Box<dyn Error>> {
    profile::start(profile::Options { interval: 32 << 10, ..Default::default() })?;
    let tracker = |name| heapledger::root().child(name).build();
    let [columns, pages, index, logs] = ["columns", "pages", "index", "logs"].map(tracker);
    let (columns, pages, index, logs) = (columns?, pages?, index?, logs?);
    let _held = black_box((
        columns.scope(load_columns),
        pages.scope(fill_page_cache),
        index.scope(build_index),
        logs.scope(collect_logs),
    ));
    churn();

    let profile = profile::live().ok_or("the profile has stopped")?;
    std::env::args_os().skip(1).try_for_each(|path| profile.save(path))?;
    let allocated_by = |function: &str| -> usize {
        let stacks = profile.stacks.iter();
        let within = stacks.filter(|stack| stack.functions().any(|name| name.ends_with(function)));
        within.map(|stack| stack.bytes).sum()
    };
    println!("{:16} {:>11} {:>11} {:>7}", "function", "holds", "profile", "error");
    for (function, tracker) in [
        ("load_columns", columns),
        ("fill_page_cache", pages),
        ("build_index", index),
        ("collect_logs", logs),
    ] {
        let (truth, estimate) = (tracker.used_exact(), allocated_by(function));
        let error = 100.0 * (estimate as f64 / truth as f64 - 1.0);
        let [truth, estimate] = [truth, estimate].map(|bytes| Bytes(bytes).to_string());
        println!("{function:16} {truth:>11} {estimate:>11} {error:>+6.1}%");
        assert!(error.abs() < 10.0, "the estimate for {function} is off");
    }
    assert_eq!(allocated_by("churn"), 0);
    Ok(())
}
