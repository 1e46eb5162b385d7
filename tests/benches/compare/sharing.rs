//! Writes to cache lines that CPUs share, counted on the simulated machine.
//!
//! Each CPU runs one thread with a query of its own, so the shared lines are the tenant's and the
//! root's. A thread replaces random ones of its live blocks, and fills up and empties in waves.

use heapledger_core::{GIB, MIB};
use heapledger_tests::sim::{SimLedger, Thread};

const OPERATIONS_PER_THREAD: usize = 40_000;
/// A wave rises to about 6 MiB, and so past the cap.
const WAVE: usize = 20_000;

/// The signed sizes of one thread's operations.
fn operations(mut seed: u64) -> impl Iterator<Item = isize> {
    let mut live: Vec<isize> = Vec::new();
    (0..OPERATIONS_PER_THREAD).map(move |step| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let (draw, rising) = ((seed >> 33) as usize, step % WAVE < WAVE / 2);
        if live.is_empty() || (draw % 10 < 8) == rising {
            let size = 8 + (draw / 10 % 2048) as isize;
            live.push(size);
            size
        } else {
            -live.swap_remove(draw / 10 % live.len())
        }
    })
}

/// `per_scope` is how many operations a thread makes before it leaves its scope and comes back.
fn ours(cpus: usize, per_scope: usize) -> u64 {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = ledger.root().child("tenant").limit(64 * GIB).build().unwrap();
    let mut threads: Vec<_> = (0..cpus)
        .map(|cpu| {
            (
                Thread::on(&ledger, cpu),
                tenant.child("query").build().unwrap(),
                operations(cpu as u64),
            )
        })
        .collect();
    let shared = [ledger.root(), tenant.clone()]
        .map(|it| threads[0].0.run(|| it.scope(|| ledger.charge(0))));
    let visits = || shared.iter().flatten().map(|tag| ledger.audit().visits(*tag)).sum::<u64>();
    let before = visits();
    for _ in 0..OPERATIONS_PER_THREAD / per_scope {
        for (thread, query, operations) in &mut threads {
            thread.run(|| {
                query.scope(|| {
                    let tag = ledger.charge(0).unwrap();
                    operations.take(per_scope).for_each(|bytes| match usize::try_from(bytes) {
                        Ok(bytes) => _ = ledger.charge(bytes).unwrap(),
                        Err(_) => ledger.credit(tag, bytes.unsigned_abs()),
                    });
                });
            });
        }
    }
    // Reading the two counts is a visit to each.
    visits() - before - 2
}

/// The rule flushes through every level at 4 MiB, and whenever a thread changes its tracker.
fn clickhouse(cpus: usize, per_scope: usize) -> u64 {
    let mut flushes: u64 = 0;
    for cpu in 0..cpus {
        let mut untracked: isize = 0;
        for (step, bytes) in operations(cpu as u64).enumerate() {
            untracked += bytes;
            if untracked.unsigned_abs() > 4 * MIB || ((step + 1) % per_scope == 0 && untracked != 0)
            {
                (untracked, flushes) = (0, flushes + 1);
            }
        }
    }
    2 * flushes
}

pub fn report() {
    println!(
        "\n| Shared writes in a million operations | CPUs | heapledger | ClickHouse's rule |\n|---|---|---|---|"
    );
    for (per_scope, name) in
        [(OPERATIONS_PER_THREAD, "One long scope"), (100, "A scope for every 100")]
    {
        for cpus in [2, 64, 256] {
            let per_million =
                |writes: u64| writes * 1_000_000 / (cpus * OPERATIONS_PER_THREAD) as u64;
            let [ours, theirs] =
                [ours(cpus, per_scope), clickhouse(cpus, per_scope)].map(per_million);
            println!("| {name} | {cpus} | {ours} | {theirs} |");
        }
    }
}
