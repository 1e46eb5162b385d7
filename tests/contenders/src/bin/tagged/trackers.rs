//! What trackers and scopes cost. Where there are many trackers, `size` is how many.

use std::alloc::Layout;
use std::hint::black_box;
use std::sync::Barrier;

use heapledger::Tracker;
use heapledger_contenders::owners::Owners;
use heapledger_contenders::workloads::pairs;
use heapledger_contenders::{Run, timed};

use crate::child;

fn children(parent: &Tracker, count: usize) -> Vec<Tracker> {
    (0..count).map(|_| child(parent)).collect()
}

/// Up to 200 owners are tenants. More than that are requests, beneath 100 tenants.
pub struct Many {
    parents: Vec<Tracker>,
    owners: Vec<Tracker>,
}

impl Many {
    pub fn new(count: usize) -> Self {
        let root: Tracker = heapledger::root();
        let parents: Vec<Tracker> = if count <= 200 { vec![root] } else { children(&root, 100) };
        Self { owners: parents.iter().cycle().take(count).map(child).collect(), parents }
    }
}

impl Owners for Many {
    fn scope(&self, owner: usize, work: &mut dyn FnMut()) {
        self.owners[owner].scope(work);
    }

    fn renew(&mut self) {
        self.owners = self.parents.iter().cycle().take(self.owners.len()).map(child).collect();
    }
}

pub fn checkpoints(run: &Run, tenant: &Tracker) -> f64 {
    run.on_threads(&|work| child(tenant).scope(work), &|_, start| {
        pairs(Layout::new::<u64>(), 100);
        timed(start, || (0..run.operations).for_each(|_| heapledger::checkpoint().unwrap()))
    })
}

pub fn empty_scopes(run: &Run, tenant: &Tracker) -> f64 {
    run.on_threads(&|work| work(), &|_, start| {
        let query: Tracker = child(tenant);
        query.scope(|| pairs(Layout::new::<u64>(), 100));
        timed(start, || (0..run.operations).for_each(|_| black_box(&query).scope(|| black_box(()))))
    })
}

/// Entering the next tracker's scope and leaving it, less the pair that is made there.
pub fn switch(run: &Run, tenant: &Tracker) -> f64 {
    let (layout, alone) = (Layout::new::<[u64; 8]>(), &Barrier::new(1));
    run.on_threads(&|work| work(), &|_, start| {
        let queries = children(tenant, run.size / run.threads);
        let turns = || queries.iter().cycle().take(run.operations);
        let staying = queries[0].scope(|| timed(alone, || turns().for_each(|_| pairs(layout, 1))));
        timed(start, || turns().for_each(|query| query.scope(|| pairs(layout, 1)))) - staying
    })
}

/// Replacing a block by a new one, where the old one is this scope's or its sibling's.
pub fn free(run: &Run, tenant: &Tracker, foreign: bool) -> f64 {
    const LIVE: usize = 4096;
    run.on_threads(&|work| work(), &|_, start| {
        let queries = children(tenant, 1 + usize::from(foreign));
        let mut blocks: Vec<_> = (0..LIVE).map(|_| Box::new([0u64; 8])).collect();
        timed(start, || {
            for query in queries.iter().cycle().take(run.operations / LIVE) {
                query.scope(|| black_box(&mut blocks).fill_with(|| Box::new([0; 8])));
            }
        })
    })
}

pub fn create(run: &Run, tenant: &Tracker) -> f64 {
    let _live = children(tenant, run.size);
    let churn = || (0..run.operations).for_each(|_| drop(child(tenant)));
    churn();
    timed(&Barrier::new(1), churn) / run.operations as f64
}

pub fn snapshot(run: &Run, tenant: &Tracker) -> f64 {
    let _live = children(tenant, run.size);
    let take = || (0..run.operations).for_each(|_| drop(black_box(tenant.snapshot())));
    timed(&Barrier::new(1), take) / run.operations as f64
}
