//! The policy against a plain model of the victim rule.

use std::cmp::Reverse;

use heapledger_core::arbiter::Level;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::machine::{Held, Machine, holding, with_machine};

#[derive(Clone, Debug)]
struct Work {
    bytes: usize,
    is_load: bool,
    is_protected: bool,
    soft_limit: Option<usize>,
    floor: usize,
}

impl Work {
    fn is_over_soft_limit(&self) -> bool {
        self.soft_limit.is_some_and(|soft_limit| self.bytes > soft_limit)
    }

    fn may_go(&self, level: Level) -> bool {
        !self.is_protected
            && self.bytes > self.floor
            && (level == Level::Hard || level == Level::Soft && self.is_over_soft_limit())
    }

    fn is_small(&self, limit: usize, need: usize) -> bool {
        self.bytes * 100 < limit.max(need)
    }

    fn rank(&self, limit: usize, need: usize) -> impl Ord + use<> {
        let soft_limit = self.soft_limit.filter(|_| self.is_over_soft_limit());
        let ratio = soft_limit.map(|soft_limit| self.bytes * 65_536 / soft_limit);
        Reverse((!self.is_small(limit, need), !self.is_load, ratio, self.bytes))
    }
}

fn works() -> impl Strategy<Value = Vec<Work>> {
    let bytes = prop_oneof![1..20usize, 1..3000usize];
    let floor = prop_oneof![4 => Just(0), 1 => 0..3000usize];
    let soft_limit = prop::option::of(1..2000usize);
    let fields = (bytes, prop::bool::weighted(0.3), prop::bool::weighted(0.15), soft_limit, floor);
    let work = fields.prop_map(|(bytes, is_load, is_protected, soft_limit, floor)| Work {
        // Sizes are made distinct below, so that the order has no ties.
        bytes: bytes * 64,
        is_load,
        is_protected,
        soft_limit: soft_limit.map(|bytes| bytes * 64),
        floor: floor * 64,
    });
    prop::collection::vec(work, 1..60).prop_map(|mut works| {
        works.iter_mut().enumerate().for_each(|(index, work)| work.bytes += index);
        works
    })
}

fn start<'l>(machine: &Machine<'_, 'l>, works: &[Work]) -> Vec<Held<'l>> {
    let tenants = ["a", "b", "c"].map(|name| machine.root.child(name).build().unwrap());
    let start = |(index, work): (usize, &Work)| {
        let builder = tenants[index % 3].child("work").guarantee(work.floor);
        let builder = builder.soft_limit(work.soft_limit.unwrap_or(usize::MAX));
        let builder = if work.is_load { builder.load() } else { builder.query() };
        holding(if work.is_protected { builder.protected() } else { builder }, work.bytes)
    };
    works.iter().enumerate().map(start).collect()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000,
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn it_stops_at_the_first_victim_that_meets_the_need(works in works(), limit_percent in 20..130usize) {
        let usage: usize = works.iter().map(|work| work.bytes).sum();
        let limit = usage * limit_percent / 100;
        let (level, target) = match limit * 90 / 100 {
            _ if usage > limit => (Level::Hard, limit - limit * 20 / 100),
            soft_limit if usage > soft_limit => (Level::Soft, soft_limit - limit * 10 / 100),
            _ => (Level::Normal, usage),
        };
        let need = usage - target;
        let mut order: Vec<_> = (0..works.len()).filter(|at| works[*at].may_go(level)).collect();
        order.sort_by_key(|at| works[*at].rank(limit, need));
        let (mut expected, mut freed) = (vec![false; works.len()], 0);
        let (large, small): (Vec<_>, Vec<_>) =
            order.into_iter().partition(|at| !works[*at].is_small(limit, need));
        for (class, is_small) in [(large, false), (small, true)] {
            let together: usize = class.iter().map(|at| works[*at].bytes).sum();
            let is_in_vain = is_small && together * 2 <= need.saturating_sub(freed);
            for at in class {
                if freed < need && !is_in_vain {
                    (expected[at], freed) = (true, freed + works[at].bytes);
                }
            }
        }
        with_machine(limit, |machine| {
            let held = start(machine, &works);
            // The second pass comes before any victim has freed anything.
            for millis in [0, 10] {
                prop_assert_eq!(machine.pass(millis).level, level);
                let cancelled: Vec<_> = held.iter().map(|at| at.tracker().is_cancelled()).collect();
                prop_assert_eq!(&cancelled, &expected);
            }
            Ok(())
        })?;
    }

    #[test]
    fn it_frees_enough_when_it_can_and_cancels_last(
        works in works(),
        limit in 10_000..2_000_000usize,
        [untracked, purgeable, full_cache, spillable] in prop::array::uniform4(0..500_000usize),
    ) {
        with_machine(limit, |machine| {
            let mut held: Vec<_> = start(machine, &works).into_iter().zip(&works).collect();
            let memory = &mut machine.memory;
            (memory.untracked, memory.purgeable) = (untracked, purgeable);
            (memory.full_cache, memory.spillable) = (full_cache, spillable);
            let most_needed = machine.root.used_exact() + untracked;
            let is_spared = |work: &Work, level| !work.may_go(level) || work.is_small(limit, most_needed);
            for pass in 0..40 {
                let status = machine.pass(pass * 10);
                let before = held.len();
                held.retain(|(held, _)| !held.tracker().is_cancelled());
                let memory = &machine.memory;
                let is_spent = memory.cache_percent == 0 && memory.spillable + memory.purgeable == 0;
                prop_assert!(held.len() == before || is_spent || full_cache < 100);
                if pass == 0 && status.level == Level::Hard {
                    let left: usize = held.iter().map(|(_, work)| work.bytes).sum();
                    let is_relieved = left + untracked <= limit - limit / 5;
                    prop_assert!(is_relieved || held.iter().all(|(_, work)| is_spared(work, Level::Hard)));
                }
            }
            let level = machine.pass(400).level;
            prop_assert!(held.iter().all(|(_, work)| is_spared(work, level)) || machine.memory.cache_percent > 0);
            let spared = |work: &&Work| !work.may_go(Level::Hard);
            prop_assert_eq!(held.iter().map(|(_, work)| *work).filter(spared).count(), works.iter().filter(spared).count());
            Ok(())
        })?;
    }
}
