//! A thread that does small work in the runaway's tenant, and watches the process meanwhile.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::{Duration, Instant};

use heapledger::{Error, KIB, Tracker};

/// The highest reading of [`anonymous`]: the neighbour's, or the runaway's own before it frees.
pub static MOST_ANONYMOUS: AtomicUsize = AtomicUsize::new(0);

const MOST_ASLEEP: Duration = Duration::from_millis(50);

/// What the neighbour saw.
#[derive(Default)]
pub struct Seen {
    pub calls: usize,
    pub failures: usize,
    pub most_on_disk: usize,
}

/// The process's memory that the kernel cannot evict without swap.
pub fn anonymous() -> usize {
    let status: String = std::fs::read_to_string("/proc/self/status").unwrap();
    let field = |name: &str| {
        let line: &str = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() * KIB
    };
    field("RssAnon:") + field("RssShmem:")
}

fn small_work(tenant: &Tracker) -> Result<(), Error> {
    tenant.child("neighbour").build()?.scope(|| {
        heapledger::try_reserve(&mut Vec::<u8>::new(), 64 * KIB)?;
        heapledger::checkpoint()
    })
}

/// Runs `f` beside a neighbour.
pub fn beside<R>(tenant: &Tracker, f: impl FnOnce() -> R) -> (R, Seen) {
    struct SetOnDrop<'f>(&'f AtomicBool);
    impl Drop for SetOnDrop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let has_ended: AtomicBool = AtomicBool::new(false);
    thread::scope(|threads| {
        let neighbour = threads.spawn(|| {
            let mut seen: Seen = Seen::default();
            while seen.calls == 0 || !has_ended.load(Relaxed) {
                let started: Instant = Instant::now();
                seen.calls += 1;
                seen.failures += usize::from(small_work(tenant).is_err());
                MOST_ANONYMOUS.fetch_max(anonymous(), Relaxed);
                seen.most_on_disk = seen.most_on_disk.max(heapledger::overflow::file_size());
                // On an emulated CPU, a fixed pause would leave the runaway little time.
                thread::sleep(Duration::from_millis(2).max(4 * started.elapsed()).min(MOST_ASLEEP));
            }
            seen
        });
        let ending: SetOnDrop<'_> = SetOnDrop(&has_ended);
        let result: R = f();
        drop(ending);
        (result, neighbour.join().unwrap())
    })
}
