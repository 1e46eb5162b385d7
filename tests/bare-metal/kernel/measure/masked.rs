//! Prints the longest time, in instructions, for which each call masks interrupts, and fails if
//! one is past its bound.
//!
//! The table is full. One group has nearly all the trackers as its leaves, and two long chains, at
//! whose ends the calls are made. Every CPU has bytes deferred there. One hart plays each CPU in
//! turn, so no lock is ever waited for. `minstret` is exact under `-icount`.

#![no_std]
#![no_main]

extern crate alloc;

use alloc::vec::Vec;
use core::alloc::{GlobalAlloc, Layout};
use core::hint::black_box;
use core::pin::pin;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::task::{self, Waker};

use heapledger_core::{
    Batched, Context, Fixed, GIB, Ledger, MAX_DEPTH, MIB, Owners, Plain, Platform, Storage, Tag,
    Tracked, Tracker,
};
use kernel::heap::Heap;
use kernel::machine::power_off;
use kernel::{csr, println};

const CPUS: usize = 256;
const TRACKERS: usize = 10_000;
/// The depth of the chains in [`SHALLOW`]. In the other two it is the greatest.
const USUAL_DEPTH: usize = 8;

/// The most that a call may take, in each of the three ledgers.
fn bounds(call: &str) -> [usize; 3] {
    match call {
        // Each of these ends the leases of one path, and opens and renews those of another.
        "move" | "near_limit" => [1000, 11_000, 20_000],
        _ => [1000, 7000, 14_000],
    }
}

static CPU: AtomicUsize = AtomicUsize::new(0);
static NESTING: AtomicUsize = AtomicUsize::new(0);
static LONGEST: AtomicUsize = AtomicUsize::new(0);

/// A platform that times each outermost `with_context`.
struct Timed<const EXCLUSIVE: bool>([Context; CPUS]);

// SAFETY: one hart runs, with interrupts off, and it changes CPU only outside any scope.
unsafe impl<const EXCLUSIVE: bool> Platform for Timed<EXCLUSIVE> {
    const NEW: Self = Self([const { Context::new() }; CPUS]);
    const IS_EXCLUSIVE: bool = EXCLUSIVE;

    #[inline(always)]
    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        let outer: usize = NESTING.fetch_add(1, Relaxed);
        let start: usize = csr!("minstret");
        let result: R = f(self.0.get(CPU.load(Relaxed)));
        if outer == 0 {
            LONGEST.fetch_max(csr!("minstret") - start, Relaxed);
        }
        NESTING.store(outer, Relaxed);
        result
    }

    fn cpu_id(&self) -> Option<usize> {
        Some(CPU.load(Relaxed))
    }
}

type Large = Batched<TRACKERS, CPUS, CPUS, Owners<{ 2 * TRACKERS }>>;

static SMALL: Ledger<Timed<true>, Fixed<64>> = Ledger::new();
static SHALLOW: Ledger<Timed<false>, Large> = Ledger::new();
static DEEP: Ledger<Timed<false>, Large> = Ledger::new();

/// Each call's name, and the longest that it masked interrupts.
type Times = Vec<(&'static str, usize)>;

/// A full table, and the times taken in it so far.
struct Trial<P: Platform + 'static, S: Storage + 'static> {
    ledger: &'static Ledger<P, S>,
    cpus: usize,
    group: Tracker<'static, P, S>,
    deepest: Tracker<'static, P, S>,
    /// The end of the other chain.
    far: Tracker<'static, P, S>,
    leaves: Vec<(Tracker<'static, P, S>, Tag)>,
    times: Times,
}

/// Storages differ in what they take for a name, so each gives its own way to make a child.
type Child<P, S> = fn(&Tracker<'static, P, S>) -> Option<Tracker<'static, P, S>>;

impl<P: Platform, S: Storage> Trial<P, S> {
    const LEAF_BYTES: usize = 100;

    fn new(ledger: &'static Ledger<P, S>, cpus: usize, depth: usize, child: Child<P, S>) -> Self {
        LONGEST.store(0, Relaxed);
        let group = child(&ledger.root()).unwrap();
        let [deepest, far] =
            [(); 2].map(|()| (1..depth).fold(group.clone(), |above, _| child(&above).unwrap()));
        let mut leaves = Vec::with_capacity(TRACKERS);
        while let Some(leaf) = child(&group) {
            CPU.store(leaves.len() % cpus, Relaxed);
            let tag: Tag = leaf.scope(|| ledger.charge(Self::LEAF_BYTES)).unwrap();
            leaves.push((leaf, tag));
        }
        let times: Times = alloc::vec![("fill", LONGEST.load(Relaxed))];
        Self { ledger, cpus, group, deepest, far, leaves, times }
    }

    /// Has every CPU use the deepest tracker, and then times `call` on the one that did so last.
    fn time<R>(&mut self, name: &'static str, call: impl FnOnce(&mut Self) -> R) -> R {
        for cpu in (0..self.cpus).rev() {
            CPU.store(cpu, Relaxed);
            self.deepest.scope(|| self.ledger.charge(64)).unwrap();
        }
        LONGEST.store(0, Relaxed);
        let result: R = call(self);
        self.times.push((name, LONGEST.load(Relaxed)));
        result
    }

    /// The same in the deepest tracker's scope.
    fn time_within<R>(&mut self, name: &'static str, call: impl FnOnce() -> R) -> R {
        self.time(name, |trial| trial.deepest.scope(call))
    }

    fn time_charges(&mut self) {
        let ledger = self.ledger;
        let heap = Tracked::with(ledger, Plain(Heap));
        let far = self.far.clone();
        // SAFETY: no size is 0, and each block is given back with its layout.
        self.time_within("allocate", || unsafe {
            let layout = |size: usize| Layout::from_size_align(size, 8).unwrap();
            for size in [64, 4096, MIB] {
                let take = || NonNull::new(heap.alloc(layout(size))).ok_or(());
                heap.dealloc(ledger.refusable(0, take).unwrap().as_ptr(), layout(size));
            }
        });
        // SAFETY: as above.
        self.time_within("move", || unsafe {
            let block: *mut u8 = far.scope(|| heap.alloc(Layout::new::<[u8; 64]>()));
            let grow =
                || NonNull::new(heap.realloc(block, Layout::new::<[u8; 64]>(), 4096)).ok_or(());
            heap.dealloc(ledger.refusable(0, grow).unwrap().as_ptr(), Layout::new::<[u8; 4096]>());
        });
        for (name, bytes) in [("charge", 4096), ("large_charge", 16 * MIB)] {
            self.time_within(name, || ledger.credit(ledger.try_charge(bytes).unwrap(), bytes));
        }
        self.time("switch", |trial| {
            for (leaf, tag) in &trial.leaves {
                let outer = ledger.swap_scope(leaf.clone().into());
                ledger.credit(*tag, ledger.charge(1).map_or(0, |_| 1));
                drop(ledger.swap_scope(outer));
            }
            // The leaves have pushed the chain's leases out by now.
            trial.far.scope(|| ledger.charge(64)).unwrap();
        });
        self.time("run", |trial| {
            let mut waiting = task::Context::from_waker(Waker::noop());
            assert!(
                pin!(trial.deepest.run(core::future::pending::<()>()))
                    .poll(&mut waiting)
                    .is_pending()
            );
        });
    }

    fn time_readings(&mut self) {
        let (ledger, leaves) = (self.ledger, self.leaves.len());
        self.time("used_exact", |trial| black_box((trial.group.used_exact(), trial.group.peak())));
        self.time("totals", |trial| black_box(trial.group.totals()));
        assert_eq!(self.time("children", |trial| trial.group.children().count()), leaves + 2);
        self.time("flush", |_| ledger.flush());
        let rows = self.time("rows", |_| ledger.root().rows());
        assert!(self.time("next_row", |_| rows.count()) > leaves);
    }

    fn time_stops(&mut self) {
        let ledger = self.ledger;
        self.time("set_limit", |trial| trial.group.set_limit(Some(GIB)));
        self.time("near_limit", |trial| drop(trial.deepest.try_charge(GIB - trial.group.used())));
        assert!(self.time_within("refusal", || ledger.try_charge(GIB)).is_err());
        self.time_within("checkpoint", || ledger.checkpoint()).unwrap();
        let (hog, _) = self.leaves[self.leaves.len() / 2].clone();
        let hoard = hog.charge(2 * GIB).unwrap();
        let _ = self.time_within("victim", || ledger.checkpoint());
        assert!(self.time("stopped", |_| hog.checkpoint()).is_err());
        drop(hoard);
        self.time("resumed", |_| hog.checkpoint()).unwrap();
        self.time("cancel", |trial| trial.group.cancel());
        self.time("end_context", |_| ledger.end_context());
        ledger.resume_context();
    }

    fn time_drops(mut self, child: Child<P, S>) -> Times {
        let ledger = self.ledger;
        assert!(self.time("table_full", |trial| child(&trial.group)).is_none());
        self.time("drop", |trial| {
            for (leaf, tag) in trial.leaves.drain(..) {
                drop(leaf);
                let heir: Tag = ledger.hand_to_parent(tag, Self::LEAF_BYTES);
                ledger.credit(heir, Self::LEAF_BYTES);
            }
            // The whole chain goes with its last handle.
            trial.deepest = ledger.root();
        });
        assert!(self.time("build", |trial| child(&trial.group)).is_some());
        self.times
    }
}

fn times<P: Platform, S: Storage>(mut trial: Trial<P, S>, child: Child<P, S>) -> Times {
    trial.time_charges();
    trial.time_readings();
    trial.time_stops();
    trial.time_drops(child)
}

#[unsafe(no_mangle)]
extern "C" fn kernel_main() -> ! {
    let child: Child<_, Fixed<64>> = |above| above.child("t").limit(4 * GIB).build().ok();
    let small: Times = times(Trial::new(&SMALL, 1, MAX_DEPTH, child), child);
    let child: Child<_, Large> = |above| above.child("t").limit(4 * GIB).build().ok();
    let [shallow, deep]: [Times; 2] = [(&SHALLOW, USUAL_DEPTH), (&DEEP, MAX_DEPTH)]
        .map(|(ledger, depth)| times(Trial::new(ledger, CPUS, depth, child), child));
    let mut are_within_bounds: bool = true;
    for (((name, small), (_, shallow)), (_, deep)) in small.into_iter().zip(shallow).zip(deep) {
        let is_within: bool = [small, shallow, deep].iter().zip(bounds(name)).all(|(a, b)| *a <= b);
        let verdict: &str = if is_within { "" } else { "  TOO LONG" };
        println!("{name:12} {small:9} {shallow:9} {deep:9}{verdict}");
        are_within_bounds &= is_within;
    }
    assert!(are_within_bounds, "a call masks interrupts for too long");
    power_off(0)
}
