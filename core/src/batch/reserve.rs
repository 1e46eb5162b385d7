//! Deciding a refusable charge exactly (promise 3).

use super::desk::Desk;
use super::recall::Busy;
use super::{Books, LevelOf, Own, Tables};
use crate::platform::Platform;
use crate::tree::{CAPACITY, Change, Entry, Extras, ROOT, Table, Verdict};

/// The facts of a refusal.
#[derive(Clone, Copy)]
pub struct Refusal {
    /// The depth of the tracker that refused.
    pub depth: u32,
    pub requested: isize,
    pub used: isize,
    pub limit: isize,
}

impl Refusal {
    /// Counts and describes a refusal by a tracker that holds `used`.
    #[inline(always)]
    pub fn by<X: Extras>(
        depth: u32,
        entry: &mut Entry<'_, X>,
        requested: isize,
        used: isize,
    ) -> Self {
        // With no bound, the request is bad input: the counters cannot hold it.
        if entry.node.bound() < CAPACITY {
            entry.count_refusal();
        }
        Self { depth, requested, used, limit: entry.node.limit() }
    }
}

/// What is done with a request that fits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Grant {
    /// Room is held for it.
    Reserve,
    Charge,
}

enum Obstacle {
    Refused(Refusal),
    /// Only a recall of this slot's leases can tell. It had had this many settlements.
    Unsure {
        slot: u32,
        settlements: u32,
    },
}

impl<P: Platform, S: Tables> Books<P, S> {
    /// Makes refusable charges fit the root's usage under `ceiling` as well as under its limit.
    /// Checkpoints ignore it. No recall is needed: allowances above it leave the root overdrawn.
    pub fn set_ceiling(&self, ceiling: Option<usize>) {
        self.with_entry(self.tree.level(ROOT), |entry| entry.node.set_ceiling(ceiling));
    }

    /// Refuses a charge if a test has asked for that, and has the refusal counted.
    #[cfg(feature = "testing")]
    pub fn inject(
        &self,
        change: Change,
        count: impl FnOnce(LevelOf<'_, S>),
    ) -> Result<(), Refusal> {
        let due = self.tree.steps(change).find(|(level, _)| level.node.faults.fires());
        let Some((level, requested)) = due else { return Ok(()) };
        count(level);
        let used = level.node.used();
        Err(Refusal { depth: level.depth, requested, used, limit: used })
    }

    /// Grants `change` at every level, or at none.
    #[inline(always)]
    pub(super) fn grant(
        &self,
        batch: Option<Own<'_>>,
        change: Change,
        grant: Grant,
    ) -> Result<(), Refusal> {
        if S::Batches::EXISTS {
            return self.grant_among_leases(batch, change, grant);
        }
        self.reserve_directly(change)?;
        if grant == Grant::Charge {
            self.post_directly(change, true);
        }
        Ok(())
    }

    #[inline(never)]
    fn grant_among_leases(
        &self,
        batch: Option<Own<'_>>,
        change: Change,
        grant: Grant,
    ) -> Result<(), Refusal> {
        if let Some(batch) = batch {
            let mut desk = Desk::open(self, batch);
            desk.note_use(change.slot, true);
            let outcome = self.grant_steps(self.tree.steps(change), Some(&mut desk), 0, grant);
            drop(desk.finish());
            match outcome {
                Ok(()) => return Ok(()),
                Err(Obstacle::Refused(refusal)) => return Err(refusal),
                Err(Obstacle::Unsure { .. }) => {}
            }
        }
        // A charge goes through the batch, behind what that has deferred (promise 6).
        self.reserve_with_recalls(change)?;
        if grant == Grant::Charge {
            self.apply(change, true);
        }
        Ok(())
    }

    /// Each tracker that is in doubt is recalled, and stays frozen until all have answered.
    ///
    /// A first pass leaves out the batches that are locked, since an owner that was preempted can
    /// keep its lock for long. What the others give back is usually enough.
    fn reserve_with_recalls(&self, change: Change) -> Result<(), Refusal> {
        let mut registry = self.lock();
        let (mut frozen_depths, mut certain_depths): (u32, u32) = (0, 0);
        let outcome = loop {
            match self.grant_steps(self.tree.steps(change), None, certain_depths, Grant::Reserve) {
                Ok(()) => break Ok(()),
                Err(Obstacle::Refused(refusal)) => break Err(refusal),
                Err(Obstacle::Unsure { slot, settlements }) => {
                    let level = self.tree.level(slot);
                    let depth = 1 << level.depth;
                    let busy = if frozen_depths & depth == 0 { Busy::Skip } else { Busy::Wait };
                    frozen_depths |= depth;
                    if self.freeze_and_recall(&mut registry, level, busy)
                        && self.is_unchanged(level, settlements)
                    {
                        certain_depths |= depth;
                    }
                }
            }
        };
        for level in self.tree.path(change.slot).filter(|at| frozen_depths >> at.depth & 1 != 0) {
            if outcome.is_err_and(|refusal| refusal.depth == level.depth) {
                self.dispel_doubt(&registry, level);
            }
            self.thaw(level, true);
        }
        outcome
    }

    /// Checks each level on the way up, and takes the room on the way back. A tracker that no
    /// lease answers for stays locked in between, so no rival ever sees a doomed request.
    fn grant_steps<'t>(
        &self,
        mut steps: impl Iterator<Item = (LevelOf<'t, S>, isize)>,
        mut desk: Option<&mut Desk<'_, P, S>>,
        certain_depths: u32,
        grant: Grant,
    ) -> Result<(), Obstacle> {
        let Some((level, bytes)) = steps.next() else { return Ok(()) };
        let mut entry = match desk.as_deref_mut() {
            None => self.tree.lock(level.node),
            Some(desk) => match desk.prove_fit(level, bytes) {
                Err(entry) => entry,
                Ok(()) => {
                    self.grant_steps(steps, Some(&mut *desk), certain_depths, grant)?;
                    match grant {
                        Grant::Reserve => desk.carry(level, bytes),
                        Grant::Charge => desk.record(level, bytes),
                    }
                    return Ok(());
                }
            },
        };
        match entry.verdict(bytes, level.node.bound(), certain_depths >> level.depth & 1 != 0) {
            Verdict::Fits => self.grant_steps(steps, desk, certain_depths, grant)?,
            Verdict::Exceeds(used) => {
                return Err(Obstacle::Refused(Refusal::by(level.depth, &mut entry, bytes, used)));
            }
            Verdict::Unsure => {
                return Err(Obstacle::Unsure {
                    slot: level.slot,
                    settlements: entry.settlements(),
                });
            }
        }
        match grant {
            Grant::Reserve => entry.hold(bytes),
            Grant::Charge => entry.post(bytes, false),
        }
        Ok(())
    }
}
