//! The watchdog, with threads that wait in place of scripts.

use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use heapledger::pressure::{self, Spill};
use heapledger::{MIB, Tracker, root};
use heapledger_scripts::{Error, Limiter};

/// Work that promises memory and never gives any, so that a checkpoint waits as long as it may.
struct Promise;

impl Spill for Promise {
    fn spillable(&self) -> usize {
        100 * MIB
    }

    fn spill(&self, _: usize) {}
}

fn tenant() -> Tracker {
    root().child("tenant").limit(16 * MIB).build().unwrap()
}

/// Calls `begin` in a run, and waits to be interrupted. Returns the depth of the limit that did so.
fn run_until_stopped(limiter: &Limiter, begin: impl FnOnce()) -> Option<usize> {
    let (interrupt, interrupted) = mpsc::channel();
    let script = || (begin(), interrupted.recv_timeout(Duration::from_secs(60))).1;
    match limiter.run(move || _ = interrupt.send(()), script) {
        Err(Error::Stopped(cause)) => cause.limit_depth(),
        outcome => panic!("{outcome:?}"),
    }
}

#[test]
fn a_script_that_waits_for_room_does_not_delay_another_tenants_interrupt() {
    let (full, cancelled) = (Limiter::new(&tenant()), Limiter::new(&tenant()));
    let _promise = pressure::add_spillable_for(full.tracker(), Arc::new(Promise));
    let ((begun, has_begun), (report, reports)) = (mpsc::channel(), mpsc::channel());
    thread::scope(|threads| {
        let waiting = threads.spawn(|| run_until_stopped(&full, || begun.send(()).unwrap()));
        has_begun.recv().unwrap();
        // The first interrupt fills the other tenant, whose checkpoint comes first in the next round.
        let (other, held) = (full.clone(), Mutex::new(None));
        let interrupt = move || {
            held.lock().unwrap().get_or_insert_with(|| other.tracker().charge(32 * MIB));
            _ = report.send(other.is_stopped());
        };
        _ = cancelled.run(interrupt, || {
            cancelled.tracker().cancel();
            assert_eq!([reports.recv(), reports.recv()], [Ok(false), Ok(false)]);
            assert_eq!(waiting.join().unwrap(), Some(1));
            Ok::<(), ()>(())
        });
    });
}

#[test]
fn a_script_in_its_tenants_own_scope_is_stopped_if_it_grows_above_the_ceiling() {
    let tenant = tenant();
    let cache = tenant.child("cache").protected().build().unwrap();
    let (limiter, mut rows) = (Limiter::new(&tenant), Vec::new());
    let store = || {
        while !limiter.is_stopped() && rows.len() < 10_000 {
            rows.push(cache.charge(MIB));
            thread::sleep(Duration::from_millis(5));
        }
    };
    assert_eq!(run_until_stopped(&limiter, store), Some(1));
}
