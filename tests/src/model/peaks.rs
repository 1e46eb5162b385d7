//! How low a peak may be when one thread does everything (promise 6).
//!
//! A *run* is the thread's consecutive charges to one owner. The ledger may count the frees of other
//! owners' blocks during a run as having come before the run. Every other order is kept.

use std::collections::HashMap;

use super::reference::{Holding, Model};

#[derive(Default)]
pub struct LeastPeaks {
    /// The owner that the present run charges.
    owner: Option<usize>,
    /// By tracker, its highest usage in the present run, less the other owners' frees since.
    in_run: HashMap<usize, usize>,
    /// By tracker, the greatest such figure of the runs that have ended.
    ended: HashMap<usize, usize>,
}

impl LeastPeaks {
    /// The least that the peak of `tracker` may be.
    pub fn of(&self, tracker: usize) -> usize {
        self.in_run.get(&tracker).max(self.ended.get(&tracker)).copied().unwrap_or(0)
    }

    /// Follows the model, in which `old` has just become `new`.
    pub fn follow(&mut self, model: &Model, old: Holding, new: Holding) {
        if new.bytes > if new.owner == old.owner { old.bytes } else { 0 } {
            if self.owner != Some(new.owner) {
                self.end_run();
                self.owner = Some(new.owner);
            }
            for tracker in model.path(new.owner) {
                let high: &mut usize = self.in_run.entry(tracker).or_default();
                *high = model.0[tracker].used.max(*high);
            }
        } else if self.owner != Some(old.owner) {
            for tracker in model.path(old.owner) {
                let lower = |high: &mut usize| *high = high.saturating_sub(old.bytes - new.bytes);
                self.in_run.entry(tracker).and_modify(lower);
            }
        }
    }

    /// A run ends when the thread leaves its owner's scope. No thread ever leaves the root.
    pub fn switch(&mut self, from: usize, to: usize) {
        if from != to && from != 0 && self.owner == Some(from) {
            self.end_run();
        }
    }

    pub fn end_run(&mut self) {
        for (tracker, high) in self.in_run.drain() {
            self.ended.entry(tracker).and_modify(|it| *it = high.max(*it)).or_insert(high);
        }
        self.owner = None;
    }

    pub fn reset(&mut self, model: &Model, tracker: usize) {
        self.in_run.remove(&tracker);
        self.ended.insert(tracker, model.0[tracker].used);
    }
}
