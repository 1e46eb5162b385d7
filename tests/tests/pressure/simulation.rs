//! Four pretended threads run random work in one tenant. A thread checkpoints and takes its step at
//! separate moments, so four steps can overlap. No checkpoint can wait. `SEEDS=200` makes a longer run.

use std::collections::VecDeque;
use std::task::{Context, Poll, Waker};

use heapledger::{KIB, MIB};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::machine::Held;

const LIMIT: usize = 64 * MIB;
const THREADS: usize = 4;

struct Rng(u64);
impl Rng {
    fn below(&mut self, n: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % n
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Small,
    Medium,
    Runaway,
    Sleeper,
    /// It ends, and leaves its memory behind.
    Leaver,
    /// It charges a cache that never checkpoints.
    Storer,
}

struct Work<'l> {
    sort: Sort,
    tracker: SimTracker<'l>,
    held: Vec<Held<'l>>,
    steps: usize,
    rests: usize,
    size: usize,
    asleep_until: usize,
    is_admitted: bool,
}

enum Turn<'l> {
    Idle,
    Checking(Work<'l>),
    Stepping(Work<'l>),
    Unwinding(Work<'l>, usize),
}

#[derive(Default)]
struct Tally {
    offered: [usize; 6],
    refused: [usize; 6],
    stopped: [usize; 6],
    past_bound: usize,
}

fn run(root: &SimTracker<'_>, seed: u64, step: usize, mix: &str, tally: &mut Tally) {
    let mut rng = Rng(seed * 7919 + 1);
    let tenant = root.child("tenant").limit(LIMIT).build().unwrap();
    let cache = tenant.child("cache").build().unwrap();
    let unwind = if mix == "stuck" { 1500 } else { [1, 10, 60][rng.below(3)] };
    let mut threads: Vec<_> = (0..THREADS).map(|_| Turn::Idle).collect();
    let (mut ready, mut left) = (VecDeque::<Work<'_>>::new(), VecDeque::<(usize, Held<'_>)>::new());
    let mut peak = 0;
    for now in 0..6000 {
        while left.front().is_some_and(|it| it.0 + 3000 < now) {
            left.pop_front();
        }
        if ready.len() < 24 && rng.below(8) == 0 {
            let sort = match (rng.below(20), mix) {
                (0, _) => Sort::Runaway,
                (1, "sleepers" | "all" | "stuck") => Sort::Sleeper,
                (2..=4, _) => Sort::Medium,
                (5..=7, "leftovers" | "all" | "stuck") => Sort::Leaver,
                (8..=10, "leftovers" | "all" | "stuck") => Sort::Storer,
                _ => Sort::Small,
            };
            let (steps, size, rests) = match sort {
                Sort::Small => (1, (4 + rng.below(60)) * KIB, 2 + rng.below(6)),
                Sort::Medium => (4, (256 + rng.below(768)) * KIB, 4),
                Sort::Runaway => (usize::MAX, step, 0),
                Sort::Sleeper => (((12 + rng.below(24)) * MIB).div_ceil(step), step, 2),
                Sort::Leaver | Sort::Storer => (1, step, 0),
            };
            tally.offered[sort as usize] += 1;
            let tracker = tenant.child("work").query().build().unwrap();
            ready.push_back(Work {
                sort,
                tracker,
                held: Vec::new(),
                steps,
                rests,
                size,
                asleep_until: 0,
                is_admitted: false,
            });
        }
        let thread = &mut threads[rng.below(THREADS)];
        *thread = match std::mem::replace(thread, Turn::Idle) {
            Turn::Idle => match ready.iter().position(|it| it.asleep_until <= now) {
                Some(at) => Turn::Checking(ready.remove(at).unwrap()),
                None => Turn::Idle,
            },
            Turn::Checking(mut work) => {
                let poll = std::pin::pin!(work.tracker.run(async {}))
                    .poll(&mut Context::from_waker(Waker::noop()));
                match poll {
                    Poll::Ready(Ok(())) => {
                        work.is_admitted = true;
                        Turn::Stepping(work)
                    }
                    _ => {
                        (if work.is_admitted { &mut tally.stopped } else { &mut tally.refused })
                            [work.sort as usize] += 1;
                        work.tracker.cancel();
                        let until = now + if work.tracker.used_exact() > MIB { unwind } else { 0 };
                        Turn::Unwinding(work, until)
                    }
                }
            }
            Turn::Stepping(mut work) if work.steps > 0 => {
                work.steps -= 1;
                let payer = if work.sort == Sort::Storer { &cache } else { &work.tracker };
                let block = payer.charge(work.size).unwrap();
                if matches!(work.sort, Sort::Leaver | Sort::Storer) {
                    left.push_back((now, block))
                } else {
                    work.held.push(block)
                }
                peak = peak.max(tenant.used_exact());
                // Hogs keep their thread for a while.
                if matches!(work.sort, Sort::Runaway | Sort::Sleeper) && rng.below(8) > 0
                    || work.rests == 0 && work.steps == 0
                {
                    Turn::Checking(work)
                } else {
                    ready.push_back(work);
                    Turn::Idle
                }
            }
            Turn::Stepping(mut work) => {
                if work.rests > 0 {
                    work.rests -= 1;
                    work.asleep_until = now + if work.sort == Sort::Sleeper { 400 } else { 10 };
                    ready.push_back(work);
                }
                Turn::Idle
            }
            Turn::Unwinding(work, until) if now < until => Turn::Unwinding(work, until),
            Turn::Unwinding(..) => Turn::Idle,
        };
    }
    let step = step.max(MIB);
    tally.past_bound += usize::from(peak > LIMIT / 4 * 5 + THREADS * step);
}

#[test]
fn no_run_passes_the_bound_and_small_work_is_seldom_stopped() {
    let seeds: u64 = std::env::var("SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    let ledger = <SimLedger>::new();
    let mut faults = Vec::new();
    for mix in ["runaways", "sleepers", "leftovers", "all", "stuck"] {
        for step in [512 * KIB, 2 * MIB, 8 * MIB] {
            let mut tally = Tally::default();
            for seed in 0..seeds {
                Thread::on(&ledger, 0).run(|| run(&ledger.root(), seed, step, mix, &mut tally));
            }
            let [stopped, refused] = [tally.stopped, tally.refused]
                .map(|counts| 100.0 * counts[0] as f64 / tally.offered[0] as f64);
            let past = tally.past_bound;
            println!("{mix} {step}: {past} past, {stopped:.2}% stopped, {refused:.2}% refused");
            let most_stopped = match (mix, step) {
                ("runaways" | "sleepers", _) => 0.8,
                ("leftovers", ..=0x20_0000) => 0.2,
                _ => 100.0,
            };
            faults.extend((past > 0 || stopped > most_stopped).then_some((mix, step)));
        }
    }
    assert_eq!(faults, []);
}
