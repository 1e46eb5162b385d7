//! Workloads with many owners, as in a server. `size` is how many owners there are.

use std::alloc::Layout;
use std::hint::black_box;
use std::sync::Barrier;

use crate::workloads::{next, pairs};
use crate::{Run, timed};

pub const CASES: [&str; 5] = ["short-scopes", "shared-cache", "evict", "evict-dropped", "replace"];

/// A contender's owners. The defaults suit a contender that has none.
pub trait Owners {
    fn scope(&self, _owner: usize, work: &mut dyn FnMut()) {
        work();
    }

    /// Drops every owner, and makes a new one in the place of each.
    fn renew(&mut self) {}
}

pub struct Nobody;

impl Owners for Nobody {}

/// The nanoseconds that one thread takes for all of its operations.
pub fn work(run: &Run, start: &Barrier, owners: &mut dyn Owners) -> f64 {
    match run.case.as_str() {
        "short-scopes" => short_scopes(run, start, owners),
        "shared-cache" => shared_cache(run, start, owners),
        _ => evict(run, start, owners),
    }
}

/// An operation is the next owner's scope, with four pairs in it.
fn short_scopes(run: &Run, start: &Barrier, owners: &dyn Owners) -> f64 {
    let turns = (0..run.size).cycle().take(run.operations);
    let work = &mut || pairs(Layout::new::<[u64; 8]>(), 4);
    timed(start, || turns.for_each(|owner| owners.scope(owner, work)))
}

/// An operation is a random owner's scope, which replaces six random entries of one cache.
#[allow(clippy::replace_box, reason = "the new block is the workload")]
fn shared_cache(run: &Run, start: &Barrier, owners: &dyn Owners) -> f64 {
    const ENTRIES: usize = 4096;
    let (seed, mut cache) = (&mut 1, vec![Box::new([0u64; 7]); ENTRIES]);
    let mut visit = |_: usize| {
        owners.scope(next(seed) % run.size, &mut || {
            (0..6).for_each(|_| black_box(&mut cache)[next(seed) % ENTRIES] = Box::new([0; 7]));
        });
    };
    (0..ENTRIES).for_each(&mut visit);
    timed(start, || (0..run.operations).for_each(visit))
}

/// An operation frees a block of a random owner. In `replace` a new block takes its place, and in
/// `evict-dropped` the owners are dropped first.
fn evict(run: &Run, start: &Barrier, owners: &mut dyn Owners) -> f64 {
    const ROUND: usize = 32_768;
    let (seed, mut blocks) = (&mut 1, Vec::with_capacity(ROUND));
    start.wait();
    let rounds = (0..run.operations / ROUND).map(|_| {
        for _ in 0..ROUND {
            owners.scope(next(seed) % run.size, &mut || blocks.push(Box::new([0u64; 7])));
        }
        if run.case == "evict-dropped" {
            owners.renew();
        }
        let taken: f64 = timed(&Barrier::new(1), || match run.case.as_str() {
            "replace" => black_box(&mut blocks).fill_with(|| Box::new([0; 7])),
            _ => black_box(&mut blocks).clear(),
        });
        blocks.clear();
        taken
    });
    rounds.sum()
}
