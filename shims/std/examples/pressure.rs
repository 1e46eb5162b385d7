//! Offers a process four times its limit in real memory, as fast as its threads can touch it, and
//! shows how it survives. It then does so again while its largest query is blocked.
//!
//! `cargo run --release --example pressure`

use std::collections::VecDeque;
use std::error::Error;
use std::fs::{self, File};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex};
use std::time::{Duration, Instant};
use std::{env, process, thread};

use heapledger::pressure::{self, Cache, Config, Event, Monitor, Spill};
use heapledger::{Bytes, Jemalloc, MIB, Tracked, Tracker, checkpoint, root};

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const LIMIT: usize = 256 * MIB;
// What each holder would like, in pages of 1 MiB.
const CACHE: usize = 160;
const SORTS: [usize; 2] = [128, 128];
const QUERIES: [(usize, Option<usize>); 4] =
    [(128, Some(24)), (128, None), (160, None), (24, None)];
const LOAD: usize = 128;
/// Protected work is never stopped for real memory, so it must fit in the room above the limit.
const BILLING: usize = 8;
const BLOCKED: usize = 160;

fn main() -> Outcome {
    let _monitor = Monitor::start(Config::with_limit(LIMIT))?;

    let start = Instant::now();
    let _log = pressure::listen(move |event| {
        // A request to spill is repeated on each pass while it stands.
        static WAS_SPILL: AtomicBool = AtomicBool::new(false);
        match event {
            Event::Purged { freed, .. } => _ = PURGED.fetch_add(freed, Relaxed),
            Event::Caches { freed: 0, percent: ..100, .. } => {}
            Event::Spill { .. } if WAS_SPILL.load(Relaxed) => {}
            event => {
                WAS_SPILL.store(matches!(event, Event::Spill { .. }), Relaxed);
                println!("{:5} ms  {event}", start.elapsed().as_millis());
            }
        }
    });
    let cache = Arc::new(PageCache::new()?);
    let _cache = pressure::add_cache(cache.clone());
    cache.fill()?;

    let mut outcomes = run_all_work(&cache)?;

    println!("\nand again, beside a query that holds {} and is blocked", Bytes(BLOCKED * MIB));
    let (blocked, input) = (root().child("blocked").query().build()?, Barrier::new(2));
    thread::scope(|threads| -> Outcome {
        let waiting = threads.spawn(|| blocked.scope(|| wait_for_input(&input)));
        input.wait();
        let rest = run_all_work(&cache);
        input.wait();
        outcomes.extend(rest?);
        outcomes.push((blocked.clone(), waiting.join().unwrap()));
        Ok(())
    })?;

    while cache.used() < CACHE * MIB {
        thread::sleep(Duration::from_millis(50));
        cache.fill()?;
    }
    conclude(&outcomes, &cache)
}

static TOUCHED: AtomicUsize = AtomicUsize::new(0);
static PURGED: AtomicUsize = AtomicUsize::new(0);
static SPILLED: AtomicUsize = AtomicUsize::new(0);

/// Allocates 1 MiB, which nothing can refuse, and writes to all of it.
fn page() -> Vec<u8> {
    fill(Vec::new())
}

fn fill(mut page: Vec<u8>) -> Vec<u8> {
    TOUCHED.fetch_add(MIB, Relaxed);
    page.resize(MIB, 0xa5);
    std::hint::black_box(page)
}

/// Runs everything at once, each in its own tracker and thread.
fn run_all_work(cache: &PageCache) -> Outcome<Vec<(Tracker, Outcome)>> {
    let mut running = Vec::new();
    let mut start = |tracker: Tracker, work: fn(usize) -> Outcome, pages: usize| {
        let thread = tracker.scope(|| thread::spawn(heapledger::carry(move || work(pages))));
        running.push((tracker, thread));
    };
    start(root().child("billing").protected().build()?, query, BILLING);
    start(root().child("load").load().build()?, load, LOAD);
    for (index, pages) in SORTS.into_iter().enumerate() {
        start(root().child(&format!("sort-{index}")).query().build()?, sort, pages);
    }
    for (index, (pages, soft_limit)) in QUERIES.into_iter().enumerate() {
        let name = format!("query-{index}");
        let builder = root().child(&name).query();
        let builder = builder.soft_limit(soft_limit.map_or(usize::MAX, |pages| pages * MIB));
        start(builder.build()?, query, pages);
    }
    cache.fill()?;
    Ok(running.into_iter().map(|(tracker, thread)| (tracker, thread.join().unwrap())).collect())
}

/// Takes memory without asking, and stops only at checkpoints.
fn query(pages: usize) -> Outcome {
    let mut held = Vec::new();
    for _ in 0..pages {
        checkpoint()?;
        held.push(page());
    }
    Ok(())
}

/// Holds its pages while it waits for `input`, and so cannot hear that it is cancelled.
fn wait_for_input(input: &Barrier) -> Outcome {
    let held: Result<Vec<_>, _> = (0..BLOCKED).map(|_| checkpoint().map(|()| page())).collect();
    input.wait();
    input.wait();
    drop(held?);
    Ok(checkpoint()?)
}

/// Waits for room before it takes each page.
fn load(pages: usize) -> Outcome {
    let mut held = Vec::new();
    for _ in 0..pages {
        checkpoint()?;
        // The charge holds the room until the allocation, which is counted itself, takes it over.
        drop(pressure::charge_blocking(&heapledger::current(), MIB, Duration::from_secs(1))?);
        held.push(page());
    }
    Ok(())
}

/// What a sort shares with the monitor.
#[derive(Default)]
struct Run {
    bytes: AtomicUsize,
    should_spill: AtomicBool,
}

impl Spill for Run {
    fn spillable(&self) -> usize {
        self.bytes.load(Relaxed)
    }

    fn spill(&self, _bytes: usize) {
        self.should_spill.store(true, Relaxed);
    }
}

/// Gathers its input as an external sort does, and writes it out as a run when asked or refused.
fn sort(pages: usize) -> Outcome {
    let name = format!("heapledger-{}-{}", process::id(), heapledger::current().name());
    let path = env::temp_dir().join(name);
    let mut file = File::create_new(&path)?;
    fs::remove_file(path)?;

    let run = Arc::new(Run::default());
    let _spillable = pressure::add_spillable(run.clone());
    let mut held: Vec<Vec<u8>> = Vec::new();
    for _ in 0..pages {
        checkpoint()?;
        let mut next = Vec::new();
        let is_refused = heapledger::try_reserve(&mut next, MIB).is_err();
        if is_refused || run.should_spill.load(Relaxed) {
            while let Some(page) = held.pop() {
                file.write_all(&page)?;
                drop(page);
                run.bytes.fetch_sub(MIB, Relaxed);
                SPILLED.fetch_add(MIB, Relaxed);
            }
            run.should_spill.store(false, Relaxed);
        }
        held.push(fill(next));
        run.bytes.fetch_add(MIB, Relaxed);
    }
    Ok(())
}

struct PageCache {
    tracker: Tracker,
    pages: Mutex<VecDeque<Vec<u8>>>,
    capacity: AtomicUsize,
}

impl PageCache {
    fn new() -> Outcome<Self> {
        let tracker = root().child("cache").protected().build()?;
        Ok(Self { tracker, pages: Mutex::default(), capacity: AtomicUsize::new(CACHE) })
    }

    /// Nothing stops protected work, so the cache asks for each page, and does without if it is refused.
    fn insert(&self) {
        let mut page = Vec::new();
        if self.tracker.scope(|| heapledger::try_reserve(&mut page, MIB)).is_ok() {
            let page = fill(page);
            self.pages.lock().unwrap().push_front(page);
            self.evict();
        }
    }

    fn evict(&self) {
        self.pages.lock().unwrap().truncate(self.capacity.load(Relaxed));
    }

    fn fill(&self) -> Outcome {
        for _ in 0..CACHE {
            self.insert();
            self.tracker.checkpoint()?;
        }
        Ok(())
    }
}

impl Cache for PageCache {
    fn used(&self) -> usize {
        self.pages.lock().unwrap().len() * MIB
    }

    fn set_capacity(&self, percent: u8) {
        self.capacity.store(CACHE * usize::from(percent) / 100, Relaxed);
        self.evict();
    }
}

/// The most that was ever resident, as the kernel recorded it.
fn peak_resident() -> Outcome<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let field = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    Ok(field.ok_or("the kernel gives no VmHWM")?.trim().parse::<usize>()? * 1024)
}

fn conclude(outcomes: &[(Tracker, Outcome)], cache: &PageCache) -> Outcome {
    println!();
    for (tracker, outcome) in outcomes {
        match outcome {
            Ok(()) => {
                println!("{} finished, at a peak of {}", tracker.path(), Bytes(tracker.peak()))
            }
            Err(error) => println!("{error}"),
        }
    }
    let queries = QUERIES.map(|(pages, _)| pages);
    let offered =
        Bytes([CACHE, LOAD, BILLING].iter().chain(&SORTS).chain(&queries).sum::<usize>() * MIB);
    let [touched, spilled, purged] = [&TOUCHED, &SPILLED, &PURGED].map(|n| Bytes(n.load(Relaxed)));
    let peak = peak_resident()?;
    println!("\noffered {offered} at once, touched {touched}, spilled {spilled}, purged {purged}");
    println!("peak resident memory: {}, {}% of the limit", Bytes(peak), peak * 100 / LIMIT);
    println!("the cache holds {} of {} again", Bytes(cache.used()), Bytes(CACHE * MIB));

    // The ceiling, the protected work, and for each thread a step and what it may have deferred.
    let bound = LIMIT / 8 * 9 + (BILLING + 2 * (QUERIES.len() + SORTS.len() + 4)) * MIB;
    assert!(root().peak() <= bound, "tracked memory passed {}", Bytes(bound));
    assert!(outcomes.iter().all(|(work, outcome)| work.name() != "billing" || outcome.is_ok()));
    Ok(())
}
