//! The cost of the monitor: what a worker loses under lasting pressure, how a pass and the queue of
//! waiting charges grow, and an idle thread's share of a core.
//!
//! `cargo bench --bench monitor`, or one part of it: `-- heap`, `trackers`, `passes`, `waiters`,
//! `registrations`, `checkpoints` or `idle`.

use std::convert::Infallible;
use std::hint::black_box;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};
use std::{env, mem, thread};

use heapledger::pressure::{self, Config, Level, Monitor, Reading, Spill};
use heapledger::{GIB, KIB, MIB, Tracked, root};
use heapledger_core::arbiter::{Arbiter, Event, Host, Queue};
use heapledger_tests::sim::{SimLedger, Thread};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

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
         100,000 trackers {many:.2?} ({many_victims} cancelled), ratio {ratio:.1}"
    );
}

fn cpu_time(clock: libc::clockid_t) -> Duration {
    // SAFETY: any bits make a `timespec`, and the call writes only to it.
    let time = unsafe {
        let mut time: libc::timespec = mem::zeroed();
        assert_eq!(libc::clock_gettime(clock, &mut time), 0);
        time
    };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time of every thread but this one, which is to say the monitor's.
fn monitor_time() -> Duration {
    let own = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID);
    cpu_time(libc::CLOCK_PROCESS_CPUTIME_ID).saturating_sub(own)
}

/// Serves small requests for 3 s. Returns how many succeeded in a second, how many failed in all, and
/// the monitor's percentage of a core.
///
/// glibc may carve each block from another hole. That makes purged pages resident again, so a process
/// that is over its limit can reach the ceiling, where requests fail until the next purge.
fn serve_requests() -> (f64, u32, f64) {
    let (start, before, mut served, mut failed) = (Instant::now(), monitor_time(), 0.0, 0);
    while start.elapsed() < Duration::from_secs(3) {
        let outcome = root().child("request").query().build().unwrap().scope(|| {
            (2000..2020).for_each(|size| drop(black_box(Vec::<u8>::with_capacity(size))));
            heapledger::checkpoint()
        });
        if outcome.is_ok() { served += 1.0 } else { failed += 1 }
    }
    let share = 100.0 * monitor_time().saturating_sub(before).div_duration_f64(start.elapsed());
    (served / start.elapsed().as_secs_f64(), failed, share)
}

/// The longest of the polls of small requests in 2 s, in this thread's processor time and by the clock.
fn longest_poll() -> (Duration, Duration) {
    let (start, mut longest) = (Instant::now(), (Duration::ZERO, Duration::ZERO));
    while start.elapsed() < Duration::from_secs(2) {
        let request = root().child("request").query().build().unwrap();
        let run = pin!(request.run(async { drop(black_box(Vec::<u8>::with_capacity(2000))) }));
        let (began, worked) = (Instant::now(), cpu_time(libc::CLOCK_THREAD_CPUTIME_ID));
        _ = run.poll(&mut Context::from_waker(Waker::noop()));
        let work = cpu_time(libc::CLOCK_THREAD_CPUTIME_ID) - worked;
        longest = (longest.0.max(work), longest.1.max(began.elapsed()));
    }
    longest
}

/// Makes `count` calm checkpoints. It is a function of its own so that callgrind can count it.
#[inline(never)]
fn calm_checkpoints(count: u32) -> Duration {
    let start = Instant::now();
    (0..count).for_each(|_| heapledger::checkpoint().unwrap());
    start.elapsed()
}

/// The time for each of `count` queries to register spillable work.
fn time_per_registration(count: u32) -> Duration {
    struct Nothing;
    impl Spill for Nothing {
        fn spillable(&self) -> usize {
            0
        }
        fn spill(&self, _: usize) {}
    }
    let queries: Vec<_> =
        (0..count).map(|_| root().child("q").limit(MIB).build().unwrap()).collect();
    let start = Instant::now();
    let register = |query| pressure::add_spillable_for(query, Arc::new(Nothing));
    let _registrations: Vec<_> = queries.iter().map(register).collect();
    start.elapsed() / count
}

/// Compares a worker's throughput with no monitor, and under pressure that nothing can relieve.
fn measure_lasting_pressure(name: &str) {
    heapledger_linux::memory::purge();
    let resident = pressure::Reader::new("/").read().unwrap().resident;
    for (level, percent_of_limit) in [(Level::Soft, 95), (Level::Hard, 105)] {
        let (alone, ..) = serve_requests();
        let _monitor =
            Monitor::start(Config::with_limit(resident / percent_of_limit * 100)).unwrap();
        let (beside, failed, share) = serve_requests();
        assert_eq!(pressure::status().unwrap().level, level);
        println!(
            "{name}, {level}: the worker keeps {:.0}% of {alone:.0} requests a second, \
             {failed} fail, and the monitor takes {share:.1}% of a core",
            100.0 * beside / alone
        );
        let (work, time) = longest_poll();
        println!("    the longest poll works for {work:.2?}, and takes {time:.2?}");
    }
}

/// The time for each of `count` charges to start waiting in a tenant of its own, and to give up.
fn time_per_waiter(count: u32) -> Duration {
    let fill = |_| root().child("tenant").limit(1).build().unwrap().charge(1).unwrap();
    let full: Vec<_> = (0..count).map(fill).collect();
    let start = Instant::now();
    let waiters = full.iter().map(|held| {
        let mut charge = Box::pin(pressure::charge_async(held.tracker(), 1, Duration::MAX));
        assert!(charge.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        charge
    });
    drop(waiters.collect::<Vec<_>>());
    start.elapsed() / count
}

fn measure_idle(name: &str, config: Config) {
    let _monitor = Monitor::start(config).unwrap();
    let (start, before) = (Instant::now(), monitor_time());
    thread::sleep(Duration::from_secs(4));
    let share = 100.0 * (monitor_time() - before).div_duration_f64(start.elapsed());
    assert_eq!(pressure::status().unwrap().level, Level::Normal);
    println!("idle, {name}: {share:.2}% of a core");
}

fn main() {
    let parts: Vec<String> = env::args().skip(1).filter(|arg| !arg.starts_with('-')).collect();
    let is_wanted = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    // glibc skips its locks until a second thread has started, which is no cost of the monitor's.
    thread::spawn(|| ()).join().unwrap();
    if is_wanted("heap") {
        let mut blocks: Vec<Vec<u8>> = (0..100_000).map(|_| vec![1; 10_000]).collect();
        blocks.iter_mut().step_by(2).for_each(|block| *block = Vec::new());
        measure_lasting_pressure("a 1 GB heap with 50,000 holes");
    }
    if is_wanted("trackers") {
        let hold = |_| root().child("idle").build().unwrap().charge(16).unwrap();
        let _trackers: Vec<_> = (0..200_000).map(hold).collect();
        measure_lasting_pressure("200,000 trackers");
    }
    if is_wanted("passes") {
        // A table of 10,000 that was just built is still in the cache, and one of 100,000 is not.
        for (state, other_bytes) in [("just built", 0), ("after other work", 128 * MIB)] {
            let mut other_memory = vec![1; other_bytes];
            compare_passes(&format!("one victim, {state}"), true, &mut other_memory);
            compare_passes(&format!("many victims, {state}"), false, &mut other_memory);
        }
    }
    if is_wanted("waiters") {
        for count in [1000, 10_000, 100_000] {
            println!("{count} waiting charges: {:.2?} each", time_per_waiter(count));
        }
    }
    if is_wanted("registrations") {
        for count in [1000, 10_000, 100_000] {
            println!("{count} registrations: {:.2?} each", time_per_registration(count));
        }
    }
    if is_wanted("checkpoints") {
        let _monitor = Monitor::start(Config::DEFAULT).unwrap();
        let query = root().child("query").query().build().unwrap();
        println!("a million calm checkpoints: {:.2?}", query.scope(|| calm_checkpoints(1_000_000)));
    }
    if is_wanted("idle") {
        let _trackers: Vec<_> = (0..100_000).map(|_| root().child("idle").build()).collect();
        measure_idle("default limit", Config::DEFAULT);
        heapledger_linux::memory::purge();
        let resident = heapledger_linux::memory::resident().unwrap();
        measure_idle("close to the limit", Config::with_limit(resident + 32 * MIB));
    }
}
