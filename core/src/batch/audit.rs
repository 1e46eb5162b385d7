//! Views of the batches, for tests and benchmarks.

use super::counter::Counter;
use super::focus::Route;
use super::lease::Leases;
use super::seat::Seats;
use super::{Books, Tables};
use crate::platform::Platform;
use crate::sync::Relaxed;
use crate::tree::Table;

/// Checks that each lease is within its window and its batch's contribution, and would stay so
/// if the counter fell to its edge (B2).
fn check_windows<P: Platform, S: Tables>(
    books: &Books<P, S>,
    leases: &Leases,
    counter: &Counter,
) -> Result<(), &'static str> {
    let is_running = leases.focus.recalled == Seats::NONE;
    let now = counter.read();
    for seat in leases.taken.filter(|seat| !leases.focus.recalled.contains(*seat)) {
        let lease = leases.at(seat);
        let on = |route: &Route, counts| if route.seats.contains(seat) { counts } else { [0; 2] };
        let count = on(&leases.focus.count, [now.count, leases.focus.count.lowest]);
        let lane = on(&leases.focus.lane, [now.lane, leases.focus.lane.lowest]);
        let counts = [count[0] + lane[0], count[1] + lane[1]];
        let is_within = |count: &isize| {
            (-lease.refund..=lease.allowance).contains(&(lease.pending + count))
                && leases.share.covered.contains(lease.pending + count)
        };
        if is_running && !counts.iter().all(is_within) {
            return Err("a lease can leave its window, or its batch's contribution");
        }
        if lease.allowance.max(lease.refund) > books.tree.node(lease.ticket.slot()).cap() {
            return Err("a window is wider than the cap");
        }
    }
    Ok(())
}

/// A view of a ledger's internals. Its answers mean something only while the ledger is at rest.
pub struct Audit<'l, P, S: Tables>(pub(crate) &'l Books<P, S>);

impl<P: Platform, S: Tables> Audit<'_, P, S> {
    /// The two sides of a CPU's budget: deferred charges, and deferred frees.
    pub fn deferred_on(&self, cpu: usize) -> (isize, isize) {
        let sides = self.0.cpus.get(cpu);
        sides.map_or((0, 0), |cpu| (cpu.charged.load(Relaxed), cpu.freed.load(Relaxed)))
    }

    /// How many recalls there have been.
    pub fn recalls(&self) -> u64 {
        self.0.locked(|registry| registry.recalls)
    }

    /// How often the lock of the tracker with this [`Tag`](crate::Tag) has been taken.
    pub fn visits(&self, tag: impl Into<u32>) -> u64 {
        let node = self.0.tree.node(tag.into());
        self.0.locked(|_| self.0.tree.lock(node).lending.map_or(0, |it| it.visits.into()))
    }

    /// How many slots the table of trackers has.
    pub fn slots(&self) -> usize {
        self.0.tree.len() as usize
    }

    /// Checks that every shared sum equals its parts, and names the first that does not.
    pub fn check(&self) -> Result<(), &'static str> {
        let books = self.0;
        books.locked(|registry| {
            let sum = |part: &dyn Fn(&Leases) -> [isize; 3]| {
                books.started(registry).fold([0; 3], |sums: [isize; 3], batch| {
                    let parts = part(&batch.leases.lock(P::relax));
                    core::array::from_fn(|index| sums[index] + parts[index])
                })
            };
            for cpu in 0..books.cpus.len() {
                let [charged, freed, _] = sum(&|Leases { share, .. }| {
                    if share.cpu == cpu { [share.charged, share.freed, 0] } else { [0; 3] }
                });
                if self.deferred_on(cpu) != (charged, freed) {
                    return Err("a CPU's side is not the sum of its contributions");
                }
            }
            for batch in books.started(registry) {
                check_windows(books, &batch.leases.lock(P::relax), &batch.counter)?;
            }
            for level in books.tree.occupied(0) {
                let parts = sum(&|leases| {
                    let lease = leases.find(level).map(|seat| leases.at(seat));
                    lease.map_or([0; 3], |lease| [lease.allowance, lease.refund, 1])
                });
                let entry = books.tree.lock(level.node);
                let refunds = entry.lending.as_ref().map_or(0, |lending| lending.refunds);
                if parts
                    != [level.node.held() - level.node.used(), refunds, entry.leases() as isize]
                {
                    return Err("a tracker's windows are not the sum of its leases");
                }
            }
            Ok(())
        })
    }
}
