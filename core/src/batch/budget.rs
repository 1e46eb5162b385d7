//! The two-sided per-CPU budget, which bounds the lag however many threads there are (promise 5).
//!
//! Each CPU counts the charges that batches defer on it, and apart from them the frees. Were the
//! two netted, a deferred free would admit a deferred charge, and could then be published alone.
//!
//! The lag is promised for each tracker, so a batch contributes its largest lease on each side.

use super::lease::Leases;
use super::seat::Seat;
use super::{Books, Tables};
use crate::platform::Platform;
use crate::sync::{AtomicIsize, AtomicSum, CacheLine, Relaxed, impl_empty};
use crate::tree::Table;

const DEFAULT_BUDGET: isize = 8 << 20;
const DEFAULT_BUFFER: isize = 32 << 10;

/// More than any cap, and small enough to add a few of without overflow.
const UNBOUNDED: isize = isize::MAX >> 6;

/// A table that grows does so only for CPU ids below this. Higher ones count as unknown.
const MAX_CPUS: usize = 1 << 16;

/// The ledger's settings, each stored as its difference from the default.
pub struct Budget {
    per_cpu: AtomicIsize,
    buffer: AtomicIsize,
}
impl_empty!([] Budget { per_cpu, buffer });

impl Budget {
    pub fn set(&self, per_cpu: usize, buffer: usize) {
        let bounded = |bytes: usize| bytes.min(UNBOUNDED as usize) as isize;
        self.per_cpu.store(bounded(per_cpu) - DEFAULT_BUDGET, Relaxed);
        self.buffer.store(bounded(buffer) - DEFAULT_BUFFER, Relaxed);
    }

    fn per_cpu(&self) -> isize {
        self.per_cpu.load(Relaxed) + DEFAULT_BUDGET
    }

    /// How far a batch may drift from its contribution. A drift of the whole buffer publishes.
    fn slack(&self) -> isize {
        if self.per_cpu() == 0 {
            UNBOUNDED
        } else {
            (self.buffer.load(Relaxed) + DEFAULT_BUFFER - 1).max(0)
        }
    }
}

/// The sums of the batches' contributions to one CPU. They guard nothing else, so need no order.
#[repr(C)]
pub struct Cpu {
    align: [CacheLine; 0],
    pub(super) charged: AtomicSum,
    pub(super) freed: AtomicSum,
}
impl_empty!([] Cpu { align, charged, freed });

/// A batch's contribution to a CPU.
pub struct Share {
    /// What any lease may have pending before the batch must contribute again.
    pub covered: Span,
    /// The same for the root's lease alone. Its narrower span makes a contribution shrink too.
    pub covered_for_root: Span,
    pub cpu: usize,
    pub charged: isize,
    pub freed: isize,
}
impl_empty!([] Share { covered, covered_for_root, cpu, charged, freed });

impl Share {
    /// `root` is what is pending for the root.
    fn new(cpu: usize, charged: isize, freed: isize, root: isize, slack: isize) -> Self {
        let covered = Span { least: -freed - slack, most: charged + slack };
        let covered_for_root = Span { least: root - slack, most: root + slack };
        Self { covered, covered_for_root, cpu, charged, freed }
    }
}

/// The amounts from `least` to `most`.
#[derive(Clone, Copy)]
pub struct Span {
    pub least: isize,
    pub most: isize,
}
impl_empty!([] Span { least, most });

impl Span {
    #[inline]
    pub fn contains(self, bytes: isize) -> bool {
        self.least <= bytes && bytes <= self.most
    }
}

/// Adds `bytes` to one side, and returns its new total.
fn add(side: &AtomicSum, bytes: isize) -> isize {
    if bytes == 0 { side.load(Relaxed) } else { side.fetch_add(bytes, Relaxed).wrapping_add(bytes) }
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// Brings a batch's contribution up to date. Returns false if the batch must publish
    /// everything instead: a side is full, or the CPU is unknown.
    pub(super) fn contribute(&self, leases: &mut Leases) -> bool {
        let (charged, freed) = leases.taken.fold((0, 0), |(charged, freed), seat| {
            let pending = leases.at(seat).pending;
            (pending.max(charged), (-pending).max(freed))
        });
        let budget = self.budget.get(0).map_or(0, Budget::per_cpu);
        if (charged, freed) == (0, 0) || budget == 0 {
            self.withdraw(&mut leases.share);
            return true;
        }
        let Some((id, cpu)) = self.running_cpu() else { return false };
        let root = leases.at(Seat::ROOT).pending;
        let share = &mut leases.share;
        let (had_charged, had_freed) =
            if share.cpu == id { (share.charged, share.freed) } else { (0, 0) };
        let all_charged = add(&cpu.charged, charged - had_charged);
        let all_freed = add(&cpu.freed, freed - had_freed);
        // A migration adds before it removes, so the bytes are never on no CPU.
        if share.cpu != id {
            self.withdraw(share);
        }
        *share = Share::new(id, charged, freed, root, self.slack());
        (charged == 0 || all_charged <= budget) && (freed == 0 || all_freed <= budget)
    }

    /// Takes back a batch's contribution.
    pub(super) fn withdraw(&self, share: &mut Share) {
        if let Some(cpu) = self.cpus.get(share.cpu) {
            add(&cpu.charged, -share.charged);
            add(&cpu.freed, -share.freed);
        }
        *share = Share::new(0, 0, 0, 0, self.slack());
    }

    fn slack(&self) -> isize {
        self.budget.get(0).map_or(0, Budget::slack)
    }

    fn running_cpu(&self) -> Option<(usize, &Cpu)> {
        let id = self.platform.cpu_id()?;
        loop {
            if let Some(cpu) = self.cpus.get(id) {
                return Some((id, cpu));
            }
            let len = self.cpus.len();
            if id >= MAX_CPUS || (len <= id && !self.cpus.grow(len)) {
                return None;
            }
        }
    }

    pub fn set_budget(&self, per_cpu: usize, buffer: usize) {
        self.locked(|registry| {
            self.budget.get(0).inspect(|budget| budget.set(per_cpu, buffer));
            self.recall_all(registry);
        });
    }
}
