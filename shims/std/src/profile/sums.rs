//! Adding up the samples by tracker and stack, within a budget.

use std::collections::{BTreeMap, BTreeSet};

use super::budget::Budget;
use super::stack::Return;
use super::table::{Record, Table};

// What each thing comes to in the finished profile and on the way there, in bytes.
const COST_OF_SUM: usize = 320;
const COST_OF_FRAME: usize = 24;
const COST_OF_ADDRESS: usize = 256;

/// The estimates for one tracker and stack.
#[derive(Default)]
pub struct Sum {
    pub bytes: usize,
    pub blocks: f64,
}

#[derive(Default)]
pub struct Sums {
    pub interval: usize,
    /// For each stack, by tracker.
    pub stacks: BTreeMap<Box<[Return]>, Vec<(String, Sum)>>,
    pub addresses: BTreeSet<Return>,
    cost: usize,
}

impl Sums {
    /// Adds up the table. While the sums take more than half of the budget the interval doubles,
    /// which halves the samples and leaves the estimates unbiased.
    pub fn of(table: &Table, budget: &mut Budget) -> Self {
        let (mut interval, most) = (table.interval(), budget.left() / 2);
        loop {
            let mut sums = Self { interval, ..Self::default() };
            table.for_each(|record| _ = (sums.cost <= most).then(|| sums.add(record)));
            if sums.cost <= most || interval > usize::MAX / 2 {
                budget.spend(sums.cost);
                return sums;
            }
            interval *= 2;
        }
    }

    fn add(&mut self, record: &Record) {
        let Some(weight) = record.sample.weight_at(self.interval) else { return };
        let trackers =
            self.stacks.entry(record.stack.frames().collect()).or_insert_with_key(|stack| {
                let new: usize = stack.iter().filter(|at| self.addresses.insert(**at)).count();
                self.cost += stack.len() * COST_OF_FRAME + new * COST_OF_ADDRESS;
                Vec::new()
            });
        let tracker: String = record.sample.tracker.to_string();
        let index =
            trackers.binary_search_by(|(known, _)| known.cmp(&tracker)).unwrap_or_else(|index| {
                self.cost += COST_OF_SUM;
                trackers.insert(index, (tracker, Sum::default()));
                index
            });
        let sum: &mut Sum = &mut trackers[index].1;
        sum.bytes = sum.bytes.saturating_add(weight);
        sum.blocks += weight as f64 / record.sample.size as f64;
    }
}
