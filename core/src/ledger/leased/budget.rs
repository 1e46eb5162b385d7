//! The two-sided per-CPU budget. It lends the root's lease its window, and so bounds all leases.
//!
//! Caps alone would let a thousand threads hide 4 GiB. Each CPU lends separately for charges and for
//! frees. The two sides are never netted, because a deferred free would then admit a deferred charge,
//! and could be flushed without that charge.

use super::Tables;
use super::leases::Leases;
use super::window::Window;
use crate::ledger::base::array::{Array, Zeroed};
use crate::ledger::base::sync::{AtomicIsize, AtomicSum, CacheLine, Relaxed, impl_empty};
use crate::ledger::form::State;
use crate::ledger::port::Platform;

const DEFAULT_PER_CPU: isize = 8 << 20;
const DEFAULT_BUFFER: isize = 32 << 10;
/// A greater id is taken for a wrong one, so that it cannot make the array of CPUs huge.
const MAX_CPUS: usize = 1 << 16;

/// What one CPU has lent: for charges, and for frees. The sums guard nothing else.
pub struct Cpu {
    _align: [CacheLine; 0],
    lent: [AtomicSum; 2],
}
impl_empty!([] Cpu { _align, lent });

// SAFETY: both sums are integers that start as 0.
unsafe impl Zeroed for Cpu {}

/// The settings are stored less their defaults, so that a new ledger is all zeros.
pub struct Budget<C> {
    /// What each CPU may lend on each side, or 0 for no bound.
    per_cpu: AtomicIsize,
    /// What each thread has without borrowing.
    buffer: AtomicIsize,
    cpus: C,
}
impl_empty!([C: Array<Cpu>] Budget<C> { per_cpu, buffer, cpus });

/// What one table has borrowed on one side, and from which CPU.
#[derive(Clone, Copy)]
struct Share {
    cpu: u32,
    bytes: isize,
}
impl_empty!([] Share { cpu, bytes });

/// What one table has borrowed: for charges, and for frees.
pub struct Shares([Share; 2]);
impl_empty!([] Shares = Self(crate::ledger::base::sync::empty!()));

impl Shares {
    pub fn has_borrowed(&self) -> bool {
        self.0[0].bytes > 0
    }
}

impl<C: Array<Cpu>> Budget<C> {
    pub fn set(&self, per_cpu: usize, buffer: usize) {
        let [per_cpu, buffer] = [per_cpu, buffer].map(|bytes| bytes.min(usize::MAX / 8) as isize);
        self.per_cpu.store(per_cpu - DEFAULT_PER_CPU, Relaxed);
        self.buffer.store(buffer - DEFAULT_BUFFER, Relaxed);
    }

    /// Resizes a share, and returns how much of `wanted` the share and the buffer cover.
    fn cover(
        &self,
        share: &mut Share,
        side: usize,
        wanted: isize,
        cpu_id: impl Fn() -> Option<usize>,
    ) -> isize {
        let per_cpu: isize = self.per_cpu.load(Relaxed) + DEFAULT_PER_CPU;
        let buffer: isize =
            if per_cpu == 0 { wanted } else { self.buffer.load(Relaxed) + DEFAULT_BUFFER };
        let take = |cpu: u32, bytes: isize| {
            let add = |lent: isize| Some(lent + bytes).filter(|lent| bytes < 0 || *lent <= per_cpu);
            let lent = || self.cpus.get_or_grow(cpu).map(|cpu| &cpu.lent[side % 2]);
            bytes == 0
                || lent().is_some_and(|lent| lent.fetch_update(Relaxed, Relaxed, add).is_ok())
        };
        let needs: isize = (wanted - buffer).max(0);
        if needs > share.bytes {
            let Some(running) = cpu_id().filter(|id| *id < MAX_CPUS).map(|id| id as u32) else {
                return share.bytes + buffer;
            };
            // The share moves to the running CPU if that CPU has room for all of the share.
            if running != share.cpu && take(running, share.bytes) {
                take(share.cpu, -share.bytes);
                share.cpu = running;
            }
        }
        if take(share.cpu, needs - share.bytes) {
            share.bytes = needs;
        }
        wanted.min(share.bytes + buffer)
    }
}

impl<P: Platform, D: State, T: Tables> Leases<'_, P, D, T> {
    /// Resizes the table's shares of the budget, and returns how much of `wanted` they cover.
    #[inline(never)]
    pub fn cover(&mut self, wanted: Window) -> Window {
        let (budget, cpu_id) = (&self.ledger.budget, || self.ledger.platform.cpu_id());
        let [charges, frees] = &mut self.state.shares.0;
        Window {
            up: budget.cover(charges, 0, wanted.up, cpu_id),
            down: budget.cover(frees, 1, wanted.down, cpu_id),
        }
    }
}
