//! Tasks that never check. The kernel reclaims, sleeps or marks them at the request that does not fit.

use alloc::boxed::Box;
use alloc::collections::LinkedList;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use heapledger_core::{Overrun, Remedy};
use kernel::machine::{Lock, interrupts_are_enabled, wait_for_timer};
use kernel::port::{LEDGER, ON_OVERRUN, Tracker};
use kernel::scheduler::spawn;

use crate::{TAG, finish_tasks};

type Page = [u8; 1000];
/// What a page counts for in a list.
const NODE: usize = size_of::<Page>() + 2 * size_of::<usize>() + TAG;
/// How many of those fit in each process.
const ROOM: usize = 32;

/// Pages that the kernel may drop, or that wait for a device.
static PAGES: Lock<LinkedList<Page>> = Lock::new(LinkedList::new());
static OVERRUNS: AtomicUsize = AtomicUsize::new(0);

pub fn check() {
    reclaim();
    sleep();
    mark();
}

/// Runs `task` in a new process until every task has ended. Returns that process.
fn run(on_overrun: fn(&Overrun<'_>) -> Remedy, task: fn()) -> Tracker {
    let process = LEDGER.root().child("process").limit(ROOM * NODE).intercept().build().unwrap();
    ON_OVERRUN.with(|hook| *hook = on_overrun);
    OVERRUNS.store(0, Relaxed);
    spawn(&process, task);
    finish_tasks();
    PAGES.with(LinkedList::clear);
    process
}

/// The page is allocated before the lock is taken, since the hook may sleep or take it too.
fn add_page() {
    let mut page: LinkedList<Page> = LinkedList::from([[0; size_of::<Page>()]]);
    PAGES.with(|pages| pages.append(black_box(&mut page)));
}

fn count_overrun() {
    assert!(interrupts_are_enabled(), "the hook runs inside `with_context`");
    OVERRUNS.fetch_add(1, Relaxed);
}

/// A cache that is never trimmed stays within its limit, by dropping its oldest page.
fn reclaim() {
    let drop_oldest = |_: &Overrun<'_>| {
        count_overrun();
        PAGES.with(LinkedList::pop_front).map_or(Remedy::Force, |_| Remedy::Retry)
    };
    let process: Tracker = run(drop_oldest, || (0..ROOM + 500).for_each(|_| add_page()));
    assert_eq!((OVERRUNS.load(Relaxed), process.refusals()), (500, 500));
    assert_eq!(process.totals().forced_past_limit, 0);
}

/// A writer sleeps in the allocator, and may wake on another hart, until a device has made room.
fn sleep() {
    const WRITTEN: usize = 4 * ROOM;
    spawn(&LEDGER.root(), || {
        while OVERRUNS.load(Relaxed) == 0 {
            wait_for_timer();
        }
        for _ in 0..WRITTEN {
            while PAGES.with(LinkedList::pop_front).is_none() {
                wait_for_timer();
            }
            wait_for_timer();
        }
    });
    let nap = |_: &Overrun<'_>| {
        count_overrun();
        wait_for_timer();
        Remedy::Retry
    };
    let process: Tracker = run(nap, || (0..WRITTEN).for_each(|_| add_page()));
    assert_eq!(process.totals().forced_past_limit, 0);
}

/// A hog is marked at its first page too many, and would die on its way back to user mode.
fn mark() {
    let mark_task = |overrun: &Overrun<'_>| {
        count_overrun();
        assert!(overrun.requested == NODE && !overrun.may_be_innocent);
        drop(black_box(Box::new("the kernel's own note, which is forced")));
        LEDGER.current().cancel();
        Remedy::Force
    };
    run(mark_task, || {
        let process: Tracker = LEDGER.current();
        (0..ROOM).for_each(|_| add_page());
        assert!(!process.is_cancelled());
        add_page();
        assert!(process.is_cancelled());
    });
    assert_eq!(OVERRUNS.load(Relaxed), 1);
}
