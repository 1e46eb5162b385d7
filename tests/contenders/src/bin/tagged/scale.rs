//! What a large table costs those who have no part in it. `size` is how many other trackers it has.

use std::hint::black_box;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use heapledger::{MIB, Tracker, report};
use heapledger_contenders::{Run, resident, timed};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::child;

/// The resident memory that each dropped tracker adds, beyond the one block that it owns.
pub fn dropped_owner_bytes(run: &Run, tenant: &Tracker) -> f64 {
    let growth = |in_scope: &dyn Fn(usize) -> Box<u64>| {
        let before = resident("RssAnon:");
        let blocks: Vec<Box<u64>> = (0..run.size).map(in_scope).collect();
        (resident("RssAnon:") - before, blocks)
    };
    let (plain, _kept) = growth(&|_| tenant.scope(|| Box::new(1)));
    let own = |index: usize| tenant.child(&format!("request-{index}")).build().unwrap();
    let (dropped, _kept) = growth(&|index| own(index).scope(|| Box::new(1)));
    (dropped - plain) / run.size as f64
}

/// One call on a subtree of two trackers, whose siblings are the others.
pub fn among_others(run: &Run, tenant: &Tracker) -> f64 {
    let _others: Vec<Tracker> = (0..run.size).map(|_| child(tenant)).collect();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(report::Collector::to_depth(1)));
    let alone = &Barrier::new(1);
    let times = (0..run.operations).map(|_| {
        let query = tenant.child("query").limit(MIB).build().unwrap();
        let operator = child(&query);
        let _over = operator.charge(2 * MIB);
        timed(alone, || match run.case.as_str() {
            "small-cancel" => query.cancel(),
            "small-snapshot" => drop(black_box(query.snapshot())),
            "small-totals" => _ = black_box(query.totals()),
            "small-checkpoint" => assert!(operator.scope(heapledger::checkpoint).is_err()),
            "small-scrape" => prometheus_text::encode(&mut String::new(), &registry).unwrap(),
            other => panic!("there is no case `{other}`"),
        })
    });
    times.sum::<f64>() / run.operations as f64
}

/// The 99th percentile of a small request that comes each millisecond, while each of `threads`
/// others builds a tracker for every request of `size` allocations.
pub fn tail(run: &Run, tenant: &Tracker) -> f64 {
    let request = |parent: &Tracker, allocations: usize| {
        let work =
            || (0..allocations).for_each(|n| drop(black_box(Vec::<u8>::with_capacity(64 + n))));
        child(parent).scope(work);
    };
    let (other, is_over) = (child(&heapledger::root()), AtomicBool::new(false));
    let mut times: Vec<Duration> = Vec::new();
    thread::scope(|threads| {
        for _ in 0..run.threads {
            threads.spawn(|| {
                while !is_over.load(Relaxed) {
                    request(tenant, run.size);
                }
            });
        }
        times.extend((0..run.operations).map(|_| {
            thread::sleep(Duration::from_millis(1));
            let start = Instant::now();
            request(&other, 5);
            start.elapsed()
        }));
        is_over.store(true, Relaxed);
    });
    times.sort();
    times[times.len() * 99 / 100].as_nanos() as f64
}
