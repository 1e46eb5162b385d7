//! When a checkpoint reads real memory itself, and how long it waits, on a made-up clock. The arbiter
//! makes only its first pass.

use std::cell::Cell;
use std::convert::Infallible;
use std::time::Duration;

use heapledger_core::arbiter::{Arbiter, Config, Host, Queue, Reading};
use heapledger_core::{Growing, Hooks, MIB};
use heapledger_tests::sim::{SimLedger, SimTracker, SystemPages, Thread};

const SIZE: usize = 256 * MIB;

thread_local! {
    static MICROS: Cell<u64> = const { Cell::new(0) };
    static MICROS_PER_READING: Cell<u64> = const { Cell::new(0) };
    static MICROS_PER_SLEEP: Cell<u64> = const { Cell::new(1000) };
    static SLEEPS: Cell<u32> = const { Cell::new(0) };
    /// What other processes in the container hold.
    static OTHERS: Cell<usize> = const { Cell::new(0) };
    static RESIDENT: Cell<usize> = const { Cell::new(0) };
}

struct Container;
type Storage = Growing<SystemPages, Container>;

impl Hooks for Container {
    fn now() -> Option<Duration> {
        Some(Duration::from_micros(MICROS.get()))
    }

    fn sleep() -> bool {
        spend(MICROS_PER_SLEEP.get());
        SLEEPS.set(SLEEPS.get() + 1);
        true
    }

    fn read_memory() -> Option<Reading> {
        spend(MICROS_PER_READING.get());
        let resident = RESIDENT.get();
        let available = SIZE.saturating_sub(resident + OTHERS.get());
        Some(Reading { resident, purgeable: 0, physical: SIZE, available })
    }
}

impl Host for Container {
    type Error = Infallible;

    fn read(&mut self) -> Result<Reading, Infallible> {
        Ok(Self::read_memory().unwrap())
    }
}

fn spend(micros: u64) {
    MICROS.set(MICROS.get() + micros);
}

/// Runs `test` with a query, beside this much untracked memory.
fn with_query(
    untracked: usize,
    micros_per_reading: u64,
    test: impl FnOnce(&SimTracker<'_, Storage>),
) {
    RESIDENT.set(untracked);
    MICROS_PER_READING.set(micros_per_reading);
    let ledger = SimLedger::<Storage>::new();
    Thread::on(&ledger, 0).run(|| {
        let queue = Queue::new(&ledger);
        let mut arbiter = Arbiter::new(&queue, Config::DEFAULT).unwrap();
        arbiter.pass(Container::now().unwrap(), &mut Container).unwrap();
        test(&ledger.root().child("query").query().build().unwrap());
    });
}

/// Touches 5 GB a second, with no charge, until a checkpoint fails.
fn fill(query: &SimTracker<'_, Storage>) {
    while query.checkpoint().is_ok() {
        RESIDENT.set(RESIDENT.get() + MIB);
        spend(200);
        assert!(RESIDENT.get() < SIZE, "the kernel would have killed the process");
    }
}

#[test]
fn two_readings_in_quick_succession_do_not_show_that_memory_stands_still() {
    with_query(0, 1000, |query| {
        RESIDENT.set(200 * MIB);
        // Each of these steps makes a reading due.
        let _capacity = [(); 2].map(|()| (query.charge(8 * MIB), query.checkpoint().unwrap()));
        fill(query);
    });
}

#[test]
fn one_reading_that_was_preempted_does_not_put_off_the_next_for_long() {
    with_query(100 * MIB, 100, |query| {
        spend(1_000_000);
        MICROS_PER_READING.set(10_000);
        let _capacity = query.charge(170 * MIB);
        query.checkpoint().unwrap();
        MICROS_PER_READING.set(100);
        fill(query);
    });
}

#[test]
fn while_memory_stands_still_readings_take_little_of_a_threads_time() {
    with_query(230 * MIB, 100, |query| {
        let start = MICROS.get();
        for _ in 0..100_000 {
            spend(10);
            query.checkpoint().unwrap();
        }
        assert!(
            (1_010_000..1_060_000).contains(&(MICROS.get() - start)),
            "{}",
            MICROS.get() - start
        );
    });
}

#[test]
fn time_in_which_the_process_does_not_run_uses_up_little_patience() {
    for (micros_per_sleep, sleeps) in [(1000, 500), (100_000, 50)] {
        with_query(0, 0, |query| {
            RESIDENT.set(SIZE);
            spend(1_000_000);
            MICROS_PER_SLEEP.set(micros_per_sleep);
            SLEEPS.set(0);
            assert!(query.checkpoint().is_err());
            assert_eq!(SLEEPS.get(), sleeps);
        });
    }
}

/// Only `memory.high` lets a process live on above its container's limit.
#[test]
fn small_work_outwaits_a_stall_above_the_containers_limit_and_large_work_does_not() {
    for (held, sleeps) in [(MIB, 10_000), (40 * MIB, 250)] {
        with_query(0, 0, |query| {
            let _held = query.charge(held);
            RESIDENT.set(SIZE + 40 * MIB);
            spend(1_000_000);
            SLEEPS.set(0);
            assert!(query.checkpoint().is_err());
            assert_eq!(SLEEPS.get(), sleeps);
        });
    }
}

/// The kernel stalls a thread for seconds above `memory.high`.
#[test]
fn a_stall_in_the_pass_that_chose_a_victim_uses_up_none_of_its_grace() {
    let ledger = SimLedger::<Storage>::new();
    Thread::on(&ledger, 0).run(|| {
        let queue = Queue::new(&ledger);
        let mut arbiter = Arbiter::new(&queue, Config::DEFAULT).unwrap();
        let query = |bytes| ledger.root().child("query").query().build().unwrap().charge(bytes);
        let work = [200 * MIB, 40 * MIB].map(|bytes| query(bytes).unwrap());
        RESIDENT.set(240 * MIB);
        for micros_per_reading in [4_000_000, 0] {
            MICROS_PER_READING.set(micros_per_reading);
            arbiter.pass(Container::now().unwrap(), &mut Container).unwrap();
            assert_eq!(work.each_ref().map(|it| it.tracker().is_cancelled()), [true, false]);
        }
    });
}

/// Takes steps of 1 MiB until a checkpoint fails, and then calls `at_the_top` with them still held.
fn run_away(query: &SimTracker<'_, Storage>, at_the_top: impl FnOnce()) {
    // Deferred steps would be seen as fewer and larger ones.
    query.set_cap(Some(0));
    let mut held = Vec::new();
    while query.checkpoint().is_ok() {
        held.push(query.charge(MIB));
        RESIDENT.set(RESIDENT.get() + MIB);
        spend(200);
    }
    at_the_top();
}

#[test]
fn a_runaway_in_small_steps_is_not_held_up_below_hard_pressure_and_leaves_room_for_a_request() {
    for others in [0, 10, 20, 50, 128] {
        OTHERS.set(others * MIB);
        with_query(0, 0, |query| {
            run_away(query, || {
                let thresholds = Config::DEFAULT.thresholds(SIZE);
                let hard = thresholds.limit.min(SIZE - OTHERS.get() - thresholds.low_watermark);
                assert!(RESIDENT.get() + MIB > hard, "beside {others} MiB");
                SLEEPS.set(0);
                let request = query.parent().unwrap().child("request").query().build().unwrap();
                assert_eq!(
                    (request.checkpoint(), SLEEPS.get()),
                    (Ok(()), 0),
                    "beside {others} MiB"
                );
            });
        });
    }
}
