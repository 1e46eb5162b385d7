//! The cost of the monitor: how a pass grows with the number of trackers, and an idle thread's
//! share of a core.
//!
//! `cargo bench --bench monitor`

use std::convert::Infallible;
use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{mem, thread};

use heapledger::pressure::{self, Config, Level, Monitor, Reading};
use heapledger::{GIB, Jemalloc, KIB, MIB, Tracked};
use heapledger_core::arbiter::{Arbiter, Event, Host, Queue};
use heapledger_tests::sim::{SimLedger, Thread};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

const ROUNDS: usize = 9;
const QUERIES_PER_TENANT: usize = 100;

/// A machine that is just over its limit.
struct Full {
    resident: usize,
    victims: usize,
}

impl Host for Full {
    type Error = Infallible;

    fn read(&mut self) -> Result<Reading, Infallible> {
        let (resident, physical) = (self.resident, 1024 * GIB);
        Ok(Reading { resident, purgeable: 0, physical, available: physical - resident })
    }

    fn report(&mut self, event: Event<'_>) {
        self.victims += usize::from(matches!(event, Event::Cancelled { .. }));
    }
}

/// The time of one pass under hard pressure, and its victims. With `has_hog`, one query holds
/// half of everything. `other_memory` is written just before, as a program's data would be.
fn pass(trackers: usize, has_hog: bool, other_memory: &mut [u8]) -> (Duration, usize) {
    let ledger = <SimLedger>::new();
    Thread::on(&ledger, 0).run(|| {
        let mut held = Vec::new();
        for tenant_index in 0..trackers / (QUERIES_PER_TENANT + 1) {
            let tenant = ledger.root().child("tenant").build().unwrap();
            for index in 0..QUERIES_PER_TENANT {
                let query = tenant.child("query").query().soft_limit(768 * KIB).build().unwrap();
                let scattered = (tenant_index * QUERIES_PER_TENANT + index) * 7919 % 1000;
                held.push(query.charge((scattered + 1) * KIB).unwrap());
            }
        }
        if has_hog {
            let hog = ledger.root().child("hog").build().unwrap();
            held.push(hog.charge(ledger.root().used_exact()).unwrap());
        }
        let mut host = Full { resident: ledger.root().used_exact(), victims: 0 };
        let queue = Queue::new(&ledger);
        let mut arbiter = Arbiter::new(&queue, Config::with_limit(host.resident - 1)).unwrap();
        other_memory.iter_mut().step_by(64).for_each(|byte| *byte = byte.wrapping_add(1));
        black_box(other_memory);
        let start = Instant::now();
        let status = arbiter.pass(Duration::ZERO, &mut host).unwrap();
        let time = start.elapsed();
        assert_eq!(status.level, Level::Hard);
        (time, host.victims)
    })
}

fn compare_passes(name: &str, has_hog: bool, other_memory: &mut [u8]) {
    let rounds = (0..ROUNDS)
        .map(|_| [10_000, 100_000].map(|trackers| pass(trackers, has_hog, other_memory)));
    let rounds: Vec<_> = rounds.collect();
    let [(few, few_victims), (many, many_victims)] = [0, 1].map(|size| {
        let mut passes: Vec<_> = rounds.iter().map(|round| round[size]).collect();
        passes.sort();
        passes[ROUNDS / 2]
    });
    let ratio = many.div_duration_f64(few);
    println!(
        "{name}: 10,000 trackers {few:.2?} ({few_victims} cancelled), \
         100,000 trackers {many:.2?} ({many_victims} cancelled), ratio {ratio:.1} (target 15)"
    );
}

fn cpu_time() -> Duration {
    // SAFETY: any bits make a `timespec`, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        assert_eq!(libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time), 0);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The monitor is the only thread that runs, so the process's time is its time.
fn measure_idle(name: &str, config: Config) {
    let _monitor = Monitor::start(config).unwrap();
    let (start, before) = (Instant::now(), cpu_time());
    thread::sleep(Duration::from_secs(4));
    let share = 100.0 * (cpu_time() - before).div_duration_f64(start.elapsed());
    assert_eq!(pressure::status().unwrap().level, Level::Normal);
    println!("idle, {name}: {share:.2}% of a core (target 0.5%)");
}

fn main() {
    // A table of 10,000 that was just built is still in the cache, and one of 100,000 is not.
    for (state, other_bytes) in [("just built", 0), ("after other work", 128 * MIB)] {
        let mut other_memory = vec![1; other_bytes];
        compare_passes(&format!("one victim, {state}"), true, &mut other_memory);
        compare_passes(&format!("many victims, {state}"), false, &mut other_memory);
    }

    let _trackers: Vec<_> =
        (0..100_000).map(|_| heapledger::root().child("idle").build()).collect();
    measure_idle("default limit", Config::DEFAULT);
    heapledger_linux::memory::purge();
    let resident = heapledger_linux::memory::resident().unwrap();
    measure_idle("close to the limit", Config::with_limit(resident + 32 * MIB));
}
