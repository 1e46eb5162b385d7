//! Adding up the samples by tracker and stack, within a budget.

use std::collections::{BTreeMap, BTreeSet};

use super::budget::Budget;
use super::selection::Selection;
use super::stack::{CallStack, Return};
use super::table::{Record, Table};
use super::totals::Totals;

// What each thing comes to in the finished profile and on the way there, in bytes.
const COST_OF_SUM: usize = 320;
const COST_OF_FRAME: usize = 24;
const COST_OF_ADDRESS: usize = 256;

/// The estimates for one tracker and stack.
#[derive(Default)]
pub struct Sum {
    pub bytes: usize,
    pub retained: usize,
    pub blocks: f64,
}

/// The estimates for one stack.
#[derive(Default)]
pub struct OfStack {
    /// Of its live blocks, sorted by tracker.
    pub live: Vec<(String, Sum)>,
    /// The bytes and the number of all the blocks that it has allocated.
    pub allocated: (u64, u64),
    /// Whether it made the last request that was refused.
    pub was_refused: bool,
}

#[derive(Default)]
pub struct Sums {
    pub interval: usize,
    pub stacks: BTreeMap<Box<[Return]>, OfStack>,
    pub addresses: BTreeSet<Return>,
    cost: usize,
}

impl Sums {
    /// Adds up the table. While the sums take more than half of the budget the interval doubles,
    /// which halves the samples and leaves the estimates unbiased.
    pub fn of(table: &Table, selection: &Selection, budget: &mut Budget) -> Self {
        let (mut interval, most) = (table.interval(), budget.left() / 2);
        loop {
            let mut sums = Self { interval, ..Self::default() };
            table.for_each(|record| {
                if sums.cost <= most && selection.has(record) {
                    sums.add(record, selection.is_retained(record));
                }
            });
            if sums.cost <= most || interval > usize::MAX / 2 {
                budget.spend(sums.cost);
                return sums;
            }
            interval *= 2;
        }
    }

    /// Adds what each stack has allocated. The live stacks need the budget more, so stacks that are
    /// not among them get a quarter of it, and the rest count as the empty stack.
    pub fn add_totals(&mut self, totals: &Totals, budget: &mut Budget) {
        let before: usize = self.cost;
        for (stack, bytes, blocks) in totals.all() {
            let mut frames: Box<[Return]> = stack.into_iter().flat_map(CallStack::frames).collect();
            if self.cost - before > budget.left() / 4 && !self.stacks.contains_key(&frames) {
                frames = Box::default();
            }
            let allocated: &mut (u64, u64) = &mut self.of_stack(frames).allocated;
            *allocated = (allocated.0 + bytes, allocated.1 + blocks);
        }
        budget.spend(self.cost - before);
    }

    pub fn add_refusal(&mut self, stack: &CallStack) {
        self.of_stack(stack.frames().collect()).was_refused = true;
    }

    fn of_stack(&mut self, frames: Box<[Return]>) -> &mut OfStack {
        self.stacks.entry(frames).or_insert_with_key(|frames| {
            let new: usize = frames.iter().filter(|at| self.addresses.insert(**at)).count();
            self.cost += frames.len() * COST_OF_FRAME + new * COST_OF_ADDRESS;
            OfStack::default()
        })
    }

    fn add(&mut self, record: &Record, is_retained: bool) {
        let Some(weight) = record.sample.weight_at(self.interval) else { return };
        let live = &mut self.of_stack(record.stack.frames().collect()).live;
        let tracker: String = record.sample.tracker.to_string();
        let found = live.binary_search_by(|(known, _)| known.cmp(&tracker));
        let index: usize = found.unwrap_or_else(|index| {
            live.insert(index, (tracker, Sum::default()));
            index
        });
        let sum: &mut Sum = &mut live[index].1;
        sum.bytes = sum.bytes.saturating_add(weight);
        sum.retained = sum.retained.saturating_add(if is_retained { weight } else { 0 });
        sum.blocks += weight as f64 / record.sample.size as f64;
        self.cost += if found.is_err() { COST_OF_SUM } else { 0 };
    }
}
