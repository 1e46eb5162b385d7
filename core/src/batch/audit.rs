//! Views of the batches, for tests and benchmarks.

use super::counter::Counter;
use super::flush::LeasePath;
use super::lease::Leases;
use super::tally_table::TallyTable;
use super::{BatchTables, Batching};
use crate::charging::Direct;
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tree::{Slots, Table, Tables, Tree};

/// What an [`Audit`] can ask of the batches. Each default is right where there are none.
pub trait Audited {
    fn deferred_on(&self, _cpu: usize) -> (isize, isize) {
        (0, 0)
    }

    fn recalls(&self) -> u64 {
        0
    }

    /// Checks the batches against the CPUs' sums, and their counters against their leases.
    fn check_batches(&self, _ledger_lock: &Slots) -> Result<(), &'static str> {
        Ok(())
    }

    /// The sums of the charge windows and free windows on the node in `slot`, and their number.
    fn windows_on(&self, _ledger_lock: &Slots, _slot: u32) -> [isize; 3] {
        [0; 3]
    }
}

impl<P, S: Tables> Audited for Direct<P, S> {}

impl<P: Platform, S: BatchTables> Batching<P, S> {
    fn sum_over_batches(
        &self,
        ledger_lock: &Slots,
        part: impl Fn(&Leases) -> [isize; 3],
    ) -> [isize; 3] {
        self.started(ledger_lock).fold([0; 3], |sums: [isize; 3], batch| {
            let parts = part(&batch.leases.lock(P::relax));
            core::array::from_fn(|index| sums[index] + parts[index])
        })
    }

    /// Checks that each lease is within its window and its batch's contribution, and would stay so
    /// if the counter fell as far as it may (B2).
    fn check_windows(&self, leases: &Leases, counter: &Counter) -> Result<(), &'static str> {
        let (counted, now) = (&leases.counted, counter.read());
        for index in leases.taken.filter(|index| !counted.recalled.contains(*index)) {
            let lease = leases.at(index);
            let on = |path: &LeasePath, now: isize| {
                if path.leases.contains(index) { [now, path.lowest] } else { [0; 2] }
            };
            let (count, lane) = (on(&counted.count, now.count), on(&counted.lane, now.lane));
            let is_within = |unflushed: isize| {
                lease.covers(unflushed)
                    && leases.contribution.covers.contains(lease.deferred + unflushed)
            };
            if counted.recalled.is_none() && !(0..2).all(|end| is_within(count[end] + lane[end])) {
                return Err("a lease can leave its window, or its batch's contribution");
            }
            if lease.charge_window.max(lease.free_window) > self.tree.node_in(lease.slot).cap() {
                return Err("a window is wider than the cap");
            }
        }
        Ok(())
    }
}

impl<P: Platform, S: BatchTables> Audited for Batching<P, S> {
    fn deferred_on(&self, cpu: usize) -> (isize, isize) {
        self.cpus
            .get(cpu)
            .map_or((0, 0), |cpu| (cpu.charged.load(Relaxed), cpu.freed.load(Relaxed)))
    }

    fn recalls(&self) -> u64 {
        self.pool.recalls.load(Relaxed).into()
    }

    fn check_batches(&self, ledger_lock: &Slots) -> Result<(), &'static str> {
        for cpu in 0..self.cpus.len() {
            let [charged, freed, _] =
                self.sum_over_batches(ledger_lock, |Leases { contribution, .. }| {
                    if contribution.cpu == cpu {
                        [contribution.charged, contribution.freed, 0]
                    } else {
                        [0; 3]
                    }
                });
            if self.deferred_on(cpu) != (charged, freed) {
                return Err("a CPU's side is not the sum of its contributions");
            }
        }
        self.started(ledger_lock)
            .try_for_each(|batch| self.check_windows(&batch.leases.lock(P::relax), &batch.counter))
    }

    fn windows_on(&self, ledger_lock: &Slots, slot: u32) -> [isize; 3] {
        self.sum_over_batches(ledger_lock, |leases| {
            let lease = leases.find(self.tree.at_slot(slot)).map(|index| leases.at(index));
            let leased = lease.map_or([0; 3], |lease| [lease.charge_window, lease.free_window, 1]);
            let tallies = self.tally_table(leases).into_iter().flat_map(TallyTable::open_tallies);
            let depth: u32 = leases.tallies.shared_depth;
            tallies
                .filter(|tally| self.nodes_of(tally, depth).any(|node| node.slot == slot))
                .fold(leased, |[charge, free, count], it| [charge, free + it.window(), count + 1])
        })
    }
}

/// A view of a ledger's internals. Its answers mean something only while the ledger is at rest.
pub struct Audit<'l, P, S: Tables> {
    pub(crate) tree: &'l Tree<P, S>,
    pub(crate) batches: &'l dyn Audited,
}

impl<'l, P: Platform, S: Tables> Audit<'l, P, S> {
    fn locked<R>(&self, f: impl FnOnce(&Slots) -> R) -> R {
        self.tree.with_context(|_| f(&self.tree.lock_ledger()))
    }

    /// The two sides of a CPU's budget: deferred charges, and deferred frees.
    pub fn deferred_on(&self, cpu: usize) -> (isize, isize) {
        self.batches.deferred_on(cpu)
    }

    /// How many recalls there have been.
    pub fn recalls(&self) -> u64 {
        self.locked(|_| self.batches.recalls())
    }

    /// How often the lock of the tracker with this [`Tag`](crate::Tag) has been taken.
    pub fn visits(&self, tag: impl Into<u32>) -> u64 {
        let node = self.tree.node(tag.into());
        self.locked(|_| self.tree.lock(node).leases.map_or(0, |all| all.visits.into()))
    }

    /// Keeps the ledger's lock until the result is dropped, as a preempted thread might.
    pub fn hold_lock(&self) -> impl Sized + use<'l, P, S> {
        self.tree.with_context(|_| self.tree.lock_ledger())
    }

    /// How many slots of the table have ever been used.
    pub fn slots(&self) -> usize {
        self.locked(|slots| self.tree.slots_used(slots))
    }

    /// Checks that every shared sum equals its parts, and names the first that does not.
    pub fn check(&self) -> Result<(), &'static str> {
        self.locked(|slots| {
            self.batches.check_batches(slots)?;
            for node in self.tree.occupied(slots) {
                let parts = self.batches.windows_on(slots, node.slot);
                let locked = self.tree.lock(node);
                let free_windows = locked.leases.as_ref().map_or(0, |all| all.free_windows);
                if parts != [node.set_aside(), free_windows, locked.lease_count() as isize] {
                    return Err("a tracker's windows are not the sum of its leases");
                }
            }
            Ok(())
        })
    }
}
