//! The monitor's thread and waiting threads, on the process's ledger.

use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{panic, thread};

use heapledger::pressure::{self, Cache, Config, Event, Level, Monitor, Reader, Reading, Spill};
use heapledger::{Cause, Error, GIB, MIB, root};
use heapledger_tests::fuzz_readings::Fixture;

/// Long enough to mean "never" on any machine.
pub const PATIENCE: Duration = Duration::from_secs(60);
pub const LIMIT: usize = 10 * GIB;
const CONFIG: Config = Config {
    idle_interval: Duration::from_millis(2),
    busy_interval: Duration::from_millis(1),
    ..Config::with_limit(LIMIT)
};

/// A monitor acts on the whole process, so tests that use its ledger take turns.
pub fn alone() -> MutexGuard<'static, ()> {
    static TURN: Mutex<()> = Mutex::new(());
    TURN.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whether `test` holds in a child of `fork`, where it may change the whole process.
pub fn in_a_child(test: impl FnOnce() -> bool) -> bool {
    // SAFETY: the child uses only the ledger and jemalloc, which prepare for it, and new threads.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            let holds = panic::catch_unwind(panic::AssertUnwindSafe(test)).unwrap_or(false);
            libc::_exit(i32::from(!holds));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status == 0
    }
}

pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(1));
    }
}

/// Starts a monitor whose resident memory is whatever the result is set to.
pub fn start(resident: usize) -> (Monitor, Arc<AtomicUsize>) {
    let resident = Arc::new(AtomicUsize::new(resident));
    let dial = resident.clone();
    let source = move || {
        let (resident, physical) = (resident.load(SeqCst), 100 * GIB);
        Ok(Reading { resident, purgeable: 0, physical, available: physical - resident })
    };
    (Monitor::start_with(CONFIG, source).unwrap(), dial)
}

fn failures() -> (pressure::Registration, Arc<Mutex<Vec<String>>>) {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let listener = pressure::listen(move |event| {
        if let Event::Failed(error) = event {
            log.lock().unwrap().push(error.to_string());
        }
    });
    (listener, heard)
}

/// A cache that runs a hook whenever it is resized.
struct Hooked<F>(AtomicU8, F);

fn cache<F: Fn(u8) + Send + Sync + 'static>(hook: F) -> Arc<Hooked<F>> {
    Arc::new(Hooked(AtomicU8::new(100), hook))
}

impl<F: Fn(u8) + Send + Sync + 'static> Cache for Hooked<F> {
    fn used(&self) -> usize {
        usize::from(self.0.load(SeqCst)) * MIB
    }

    fn set_capacity(&self, percent: u8) {
        self.1(percent);
        self.0.store(percent, SeqCst);
    }
}

#[test]
fn one_monitor_runs_at_a_time_and_leaves_nothing_behind() {
    let _alone = alone();
    let cache = cache(|_| {});
    let _cache = pressure::add_cache(cache.clone());
    let (monitor, _) = start(LIMIT + 1);
    assert_eq!(pressure::status().unwrap().level, Level::Hard);
    assert!(matches!(root().try_charge(GIB), Err(Error::MemoryShort { .. })));
    assert_eq!(cache.used(), 0);
    let second = Monitor::start_with(CONFIG, || Err(io::Error::other("never read")));
    assert_eq!(second.err().unwrap().kind(), ErrorKind::AlreadyExists);
    assert!(pressure::status().is_some());

    drop(monitor);
    assert_eq!((pressure::status(), cache.used()), (None, 100 * MIB));
    assert!(root().try_charge(2 * LIMIT).is_ok());
    let error = Monitor::start(Config::with_limit(0)).err().unwrap();
    assert_eq!(
        (error.kind(), &*error.to_string()),
        (ErrorKind::InvalidInput, "limit must be more than 0")
    );
}

#[test]
fn a_cache_that_leaves_under_pressure_is_restored() {
    let _alone = alone();
    let cache = cache(|_| {});
    let registration = pressure::add_cache(cache.clone());
    let (monitor, _) = start(LIMIT + 1);
    assert_eq!(cache.used(), 0);
    drop((registration, monitor));
    assert_eq!(cache.used(), 100 * MIB);
}

#[test]
fn a_bad_file_stops_the_start_and_later_is_reported_once() {
    let _alone = alone();
    let (fixture, limit) = (Fixture::machine(), "sys/v2/pod/app/memory.max");
    // A file is swapped whole, as the kernel's are.
    let set = |text: &str| {
        let draft = fixture.write("draft", text).root().join("draft");
        std::fs::rename(draft, fixture.root().join(limit)).unwrap();
    };
    set("lots");
    let error = Monitor::start_with(CONFIG, Reader::new(fixture.root())).err().unwrap();
    assert!(error.kind() == ErrorKind::InvalidData && error.to_string().contains(limit));

    set("8589934592");
    let (_listener, heard) = failures();
    let _monitor = Monitor::start_with(CONFIG, Reader::new(fixture.root())).unwrap();
    set("");
    wait_until(|| !heard.lock().unwrap().is_empty());
    thread::sleep(CONFIG.idle_interval * 5);
    assert_eq!(pressure::status().unwrap().thresholds.limit, 8 * GIB);
    set("4294967296");
    wait_until(|| pressure::status().unwrap().thresholds.limit == 4 * GIB);
    assert!(matches!(&heard.lock().unwrap()[..], [only] if only.contains(limit)));
}

#[test]
fn what_a_listener_allocates_is_counted_once() {
    let _alone = alone();
    let tracker = root().child("listener").protected().build().unwrap();
    let charge = tracker.charge(5 * MIB).unwrap();
    let (owner, (keep, kept)) = (tracker.clone(), mpsc::channel());
    let _listener = pressure::listen(move |event| {
        if let Event::Level(_) = event {
            assert!(!root().snapshot().to_string().is_empty());
            // With its tag, it takes 64 bytes.
            keep.send(owner.scope(|| vec![1u8; 60])).unwrap();
        }
    });
    let _monitor = start(LIMIT + 1);
    let block = kept.recv_timeout(PATIENCE).unwrap();
    assert_eq!(tracker.used_exact(), 5 * MIB + 64);
    drop((charge, block));
    assert_eq!(tracker.used_exact(), 0);
}

#[test]
fn a_cache_recovers_although_pressure_ended_while_it_was_shrinking() {
    let _alone = alone();
    let (shrinking, is_shrinking) = mpsc::channel();
    let (go_on, may_go_on) = mpsc::channel::<()>();
    let may_go_on = Mutex::new(may_go_on);
    let cache = cache(move |percent| {
        _ = shrinking.send(percent);
        _ = may_go_on.lock().unwrap().recv();
    });
    let _cache = pressure::add_cache(cache.clone());
    let (_monitor, resident) = start(0);
    resident.store(LIMIT + 1, SeqCst);
    assert_eq!(is_shrinking.recv_timeout(PATIENCE), Ok(95));
    resident.store(0, SeqCst);
    drop(go_on);
    wait_until(|| is_shrinking.try_iter().any(|percent| percent == 100));
    wait_until(|| cache.used() == 100 * MIB);
}

struct Sort {
    spillable: usize,
    asked: AtomicUsize,
}

impl Spill for Sort {
    fn spillable(&self) -> usize {
        self.spillable
    }

    fn spill(&self, bytes: usize) {
        self.asked.store(bytes, SeqCst);
    }
}

#[test]
fn the_largest_spillable_work_is_asked_first_and_only_for_the_need() {
    let _alone = alone();
    let sorts = [GIB / 2, 2 * GIB, 3 * GIB / 2]
        .map(|spillable| Arc::new(Sort { spillable, asked: 0.into() }));
    let _sorts = sorts.clone().map(pressure::add_spillable);
    let _monitor = start(LIMIT + GIB);
    assert_eq!(sorts.map(|sort| sort.asked.load(SeqCst)), [0, 2 * GIB, GIB]);
}

#[test]
fn checkpoints_still_take_readings_after_a_purge_has_panicked() {
    static PURGES: AtomicUsize = AtomicUsize::new(0);
    static READINGS_AT_CHECKPOINTS: AtomicUsize = AtomicUsize::new(0);
    struct Panicking(thread::ThreadId);
    impl pressure::Source for Panicking {
        fn read(&mut self) -> io::Result<Reading> {
            let has_panicked = PURGES.load(SeqCst) > 0;
            if has_panicked && thread::current().id() == self.0 {
                READINGS_AT_CHECKPOINTS.fetch_add(1, SeqCst);
            }
            let resident = if has_panicked { GIB } else { LIMIT };
            Ok(Reading { resident, purgeable: resident / 2, physical: 2 * LIMIT, available: LIMIT })
        }

        fn purge(&mut self) {
            PURGES.fetch_add(1, SeqCst);
            panic::resume_unwind(Box::new(()));
        }
    }
    let _alone = alone();
    let _monitor = Monitor::start_with(CONFIG, Panicking(thread::current().id())).unwrap();
    wait_until(|| PURGES.load(SeqCst) > 0);
    wait_until(|| {
        // A step this large makes a reading due.
        let step = root().child("work").build().unwrap().charge(2 * GIB).unwrap();
        _ = step.tracker().checkpoint();
        READINGS_AT_CHECKPOINTS.load(SeqCst) > 0
    });
}

#[test]
fn no_panic_ends_the_monitor() {
    struct Broken;
    impl Spill for Broken {
        fn spillable(&self) -> usize {
            1
        }
        fn spill(&self, _: usize) {
            // It skips the panic hook, and so prints nothing.
            panic::resume_unwind(Box::new(()));
        }
    }
    let _alone = alone();
    let _listener = pressure::listen(|_| panic::resume_unwind(Box::new(())));
    let cache = cache(|percent| _ = (percent < 100).then(|| panic::resume_unwind(Box::new(()))));
    let _members = (pressure::add_cache(cache), pressure::add_spillable(Arc::new(Broken)));
    let (_witness, heard) = failures();
    let (_monitor, resident) = start(0);
    let query = root().child("query").build().unwrap().charge(3 * GIB).unwrap();
    resident.store(LIMIT + GIB, SeqCst);
    wait_until(|| query.tracker().is_cancelled());
    resident.store(0, SeqCst);
    wait_until(|| pressure::status().unwrap().level == Level::Normal);
    for text in ["Cache::set_capacity panicked", "Spill::spill panicked"] {
        assert!(heard.lock().unwrap().iter().any(|failure| failure == text));
    }
}

#[test]
fn a_blocked_thread_ends_on_room_cancellation_or_its_deadline() {
    let _alone = alone();
    let tenant = root().child("tenant").limit(MIB).build().unwrap();
    let full = tenant.charge(MIB).unwrap();
    for timeout in [Duration::ZERO, Duration::from_millis(5)] {
        let error = pressure::charge_blocking(&tenant, 1, timeout).unwrap_err();
        assert!(matches!(error, Error::TimedOut { tracker: Some(_), requested: 1, .. }));
    }
    let query = tenant.child("query").build().unwrap();
    thread::scope(|threads| {
        let refusals = tenant.refusals();
        let doomed = threads.spawn(|| pressure::charge_blocking(&query, 1, Duration::MAX));
        wait_until(|| tenant.refusals() > refusals);
        let patient = threads.spawn(|| pressure::charge_blocking(&tenant, MIB, PATIENCE));
        query.cancel();
        let error = doomed.join().unwrap().unwrap_err();
        assert!(matches!(error, Error::Cancelled { cause: Cause::Requested, .. }));
        drop(full);
        assert_eq!(patient.join().unwrap().unwrap().bytes(), MIB);
    });
}

#[test]
fn many_tasks_take_turns_at_a_small_limit() {
    let _alone = alone();
    let tenant = root().child("tenant").limit(4 * MIB).cap(0).build().unwrap();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(3).build().unwrap();
    let start = |index: usize| {
        let charge = pressure::charge_async(&tenant, (index % 3 + 1) * MIB, PATIENCE);
        runtime.spawn(async {
            let _held = charge.await.unwrap();
            tokio::task::yield_now().await;
        })
    };
    let tasks: Vec<_> = (0..200).map(start).collect();
    tasks.into_iter().for_each(|task| runtime.block_on(task).unwrap());
    assert_eq!(tenant.used_exact(), 0);
    assert!(tenant.peak() <= 4 * MIB);
}

#[test]
fn an_async_charge_waits_for_real_memory() {
    let _alone = alone();
    let (_monitor, resident) = start(LIMIT + 1);
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
    let refusals = root().refusals();
    let task = runtime.spawn(pressure::charge_async(&root(), GIB, PATIENCE));
    wait_until(|| root().refusals() > refusals);
    assert!(!task.is_finished());
    resident.store(0, SeqCst);
    assert_eq!(runtime.block_on(task).unwrap().unwrap().bytes(), GIB);
}

#[test]
fn a_child_of_fork_has_no_monitor_and_can_still_wait() {
    let _alone = alone();
    let tenant = root().child("tenant").limit(1).protected().build().unwrap();
    let _full = tenant.charge(1).unwrap();
    let times_out = || {
        let outcome = pressure::charge_blocking(&tenant, 1, Duration::from_millis(2));
        matches!(outcome, Err(Error::TimedOut { .. }))
    };
    let (monitor, _) = start(LIMIT + 1);
    assert!(times_out());
    // SAFETY: the child uses only the ledger and jemalloc, which prepare for it, and a new thread.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            drop(monitor);
            let is_free = pressure::status().is_none() && root().try_charge(GIB).is_ok();
            libc::_exit(i32::from(!(is_free && times_out())));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
    assert!(root().try_charge(GIB).is_err());
}

#[test]
fn a_child_of_fork_restores_its_copy_of_a_shrunk_cache() {
    let _alone = alone();
    let cache = cache(|_| {});
    let _cache = pressure::add_cache(cache.clone());
    // The monitor rests, so that it holds no lock at the fork.
    let config = Config { idle_interval: PATIENCE, busy_interval: PATIENCE, ..CONFIG };
    let reading =
        Reading { resident: 2 * LIMIT, purgeable: 0, physical: 4 * LIMIT, available: LIMIT };
    let _monitor = Monitor::start_with(config, move || Ok(reading)).unwrap();
    assert_eq!(cache.used(), 0);
    assert!(in_a_child(|| (start(0), cache.used()).1 == 100 * MIB));
    assert!(in_a_child(|| {
        let _monitor = start(0);
        cache.set_capacity(0);
        let _again = pressure::add_cache(cache.clone());
        wait_until(|| cache.used() == 100 * MIB);
        true
    }));
}

#[test]
fn a_child_of_fork_can_drop_or_finish_a_pending_charge() {
    let _alone = alone();
    let tenant = root().child("tenant").limit(1).build().unwrap();
    let full = tenant.charge(1).unwrap();
    let mut context = Context::from_waker(Waker::noop());
    let [lost, dropped, mut polled] = [(); 3].map(|()| {
        let mut charge = Box::pin(pressure::charge_async(&tenant, 1, PATIENCE));
        assert!(charge.as_mut().poll(&mut context).is_pending());
        charge
    });
    // SAFETY: the child uses only the ledger and jemalloc, which prepare for it, and a new thread.
    // It overwrites `lost`, which it never uses again, as a new thread does a vanished one's stack.
    let status = unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(PATIENCE.as_secs() as u32);
            Box::into_raw(std::pin::Pin::into_inner_unchecked(lost)).write_bytes(0xAA, 1);
            drop(dropped);
            let waits = polled.as_mut().poll(&mut context).is_pending();
            drop(full);
            let is_granted = matches!(polled.as_mut().poll(&mut context), Poll::Ready(Ok(_)));
            libc::_exit(i32::from(!(waits && is_granted)));
        }
        let mut status = -1;
        libc::waitpid(child, &mut status, 0);
        status
    };
    assert_eq!(status, 0);
}
