//! The two-sided per-CPU budget, which bounds the lag however many threads there are (promise 5).
//!
//! Each CPU counts the charges that batches defer on it, and apart from them the frees. Were the
//! two netted, a deferred free would admit a deferred charge, and could then be flushed alone.
//!
//! The lag is promised for each tracker, so a batch contributes its largest lease on each side.

use super::lease::Leases;
use super::lease_key::LeaseIndex;
use super::{BatchTables, Batching};
use crate::platform::Platform;
use crate::sync::{AtomicIsize, AtomicSum, CacheLine, Relaxed, impl_empty};
use crate::tree::{Table, Zeroed};

const DEFAULT_BUDGET: isize = 8 << 20;
const DEFAULT_BUFFER: isize = 32 << 10;
const MOST_MARGIN: isize = 1 << 10;

/// More than any cap, and small enough to add a few of without overflow.
pub const UNBOUNDED: isize = isize::MAX >> 6;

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

    /// How much more than it defers a batch may go on contributing. A block that is freed and
    /// allocated in a loop then moves nothing that other threads share.
    fn excess(&self) -> isize {
        self.per_cpu() / 8
    }

    /// How far a batch may drift from its contribution. A drift of the whole buffer flushes.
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

// SAFETY: both fields are integers that start as 0.
unsafe impl Zeroed for Cpu {}

/// What one batch has added to a CPU's two sides.
pub struct Contribution {
    /// What any lease may have deferred before the batch must contribute again.
    pub covers: Span,
    /// The same for the root's lease alone. It stays near that lease, so that the contribution is
    /// also brought up to date when it has become too large.
    pub covers_for_root: Span,
    /// The [margin](super::lane) that suits the buffer. A lease with a small cap keeps a smaller one.
    pub margin: isize,
    pub cpu: usize,
    pub charged: isize,
    pub freed: isize,
    /// What the leases really deferred when it was made.
    deferred: Span,
}
impl_empty!([] Contribution { covers, covers_for_root, margin, cpu, charged, freed, deferred });

impl Contribution {
    /// For leases that defer amounts across `deferred`, and `root` for the root. It also covers what
    /// they deferred `before`, up to the excess, so that a loop between the two contributes no more.
    fn new(cpu: usize, deferred: Span, before: Span, root: isize, budget: &Budget) -> Self {
        let (slack, excess) = (budget.slack(), budget.excess());
        let more_charged: isize = (before.most - deferred.most).clamp(0, excess);
        let more_freed: isize = (deferred.least - before.least).clamp(0, excess);
        let (charged, freed) = (deferred.most + more_charged, more_freed - deferred.least);
        let covers = Span { least: -freed - slack, most: charged + slack };
        // Each byte that the root falls adds to the excess of charges, and each that it rises to the other.
        let covers_for_root = Span {
            least: covers.least.max(root - slack - (excess - more_charged)),
            most: covers.most.min(root + slack + (excess - more_freed)),
        };
        let margin: isize = MOST_MARGIN.min(slack / 32);
        Self { covers, covers_for_root, margin, cpu, charged, freed, deferred }
    }
}

/// The amounts from `least` to `most`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Span {
    pub least: isize,
    pub most: isize,
}
impl_empty!([] Span { least, most });

impl Span {
    const ZERO: Self = Self { least: 0, most: 0 };

    #[inline]
    pub fn contains(self, bytes: isize) -> bool {
        self.least <= bytes && bytes <= self.most
    }
}

/// Adds `bytes` to one side, and returns its new total.
fn add(side: &AtomicSum, bytes: isize) -> isize {
    if bytes == 0 { side.load(Relaxed) } else { side.fetch_add(bytes, Relaxed).wrapping_add(bytes) }
}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    /// Brings the batch's contribution up to date if the root's lease has left the range that it
    /// covers, or another lease `has_drifted` out of it.
    #[inline]
    pub(super) fn keep_within_budget(&self, leases: &mut Leases, has_drifted: bool) {
        let root = leases.at(LeaseIndex::ROOT).deferred;
        let is_stale = has_drifted || !leases.contribution.covers_for_root.contains(root);
        if is_stale && !self.contribute(leases) {
            self.end_all_leases(leases);
        }
    }

    pub(super) fn end_all_leases(&self, leases: &mut Leases) {
        self.end_tallies(leases);
        for index in leases.taken {
            leases.end(&self.tree, index);
        }
        self.withdraw(&mut leases.contribution);
    }

    /// Brings a batch's contribution up to date. Returns false if the batch must flush
    /// everything instead: a side is full, or the CPU is unknown.
    fn contribute(&self, leases: &mut Leases) -> bool {
        let tallied = Span { least: -leases.tallies.most_deferred(), most: 0 };
        let deferred: Span = leases.taken.fold(tallied, |span, index| {
            let deferred = leases.at(index).deferred;
            Span { least: span.least.min(deferred), most: span.most.max(deferred) }
        });
        let budget = self.budget.per_cpu();
        if deferred == Span::ZERO || budget == 0 {
            self.withdraw(&mut leases.contribution);
            return true;
        }
        let Some((id, cpu)) = self.running_cpu() else { return false };
        let root = leases.at(LeaseIndex::ROOT).deferred;
        let contribution = &mut leases.contribution;
        let new = Contribution::new(id, deferred, contribution.deferred, root, &self.budget);
        let Contribution { charged, freed, .. } = new;
        let (had_charged, had_freed) = if contribution.cpu == id {
            (contribution.charged, contribution.freed)
        } else {
            (0, 0)
        };
        let all_charged = add(&cpu.charged, charged - had_charged);
        let all_freed = add(&cpu.freed, freed - had_freed);
        // A migration adds before it removes, so the bytes are never on no CPU.
        if contribution.cpu != id {
            self.withdraw(contribution);
        }
        *contribution = new;
        (charged == 0 || all_charged <= budget) && (freed == 0 || all_freed <= budget)
    }

    /// Takes back a batch's contribution.
    pub(super) fn withdraw(&self, contribution: &mut Contribution) {
        if let Some(cpu) = self.cpus.get(contribution.cpu) {
            add(&cpu.charged, -contribution.charged);
            add(&cpu.freed, -contribution.freed);
        }
        *contribution = Contribution::new(0, Span::ZERO, Span::ZERO, 0, &self.budget);
    }

    fn running_cpu(&self) -> Option<(usize, &Cpu)> {
        let id = self.tree.platform.cpu_id()?;
        let grown = || self.cpus.get_or_grow(Some(id).filter(|id| *id < MAX_CPUS)?);
        Some((id, self.cpus.get(id).or_else(grown)?))
    }
}
