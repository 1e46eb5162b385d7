//! Processes whose tasks are preempted, migrate and free each other's blocks, beside three hogs.

use alloc::collections::LinkedList;
use alloc::vec;
use alloc::vec::Vec;
use core::hint::black_box;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use heapledger_core::{Cause, Error, KIB};
use kernel::machine::Lock;
use kernel::port::{LEDGER, Tracker};
use kernel::scheduler::spawn;
use kernel::{csr, println};

use crate::{TAG, finish_tasks, process};

const LIMIT: usize = 256 * KIB;
const TASKS_PER_PROCESS: usize = 2;
/// A worker goes on until the hogs have ended and it has done this much.
const ROUNDS: usize = 5000;
const MIGRATIONS: usize = 8;
const FOREIGN_FREES: usize = 50;

/// What a hog takes at a time, and what that counts for in a list.
type Chunk = [u8; 1000];
const NODE: usize = size_of::<Chunk>() + 2 * size_of::<usize>() + TAG;

/// Every byte of a message is the number of the process that made it.
static MAILBOXES: Lock<[Option<Vec<u8>>; 32]> = Lock::new([const { None }; 32]);
static HOGS: AtomicUsize = AtomicUsize::new(0);

pub fn check() {
    let group = process("group", LIMIT);
    let [sibling, victim] = ["sibling", "victim"].map(|name| group.child(name).build().unwrap());
    let (refused, killed) = (process("refused", LIMIT), process("killed", LIMIT));
    let workers = [process("editor", LIMIT), process("shell", LIMIT), sibling];

    let hogs: [(&Tracker, fn()); 3] =
        [(&refused, ask_for_all), (&killed, pass_own_limit), (&victim, pass_groups_limit)];
    HOGS.store(hogs.len(), Relaxed);
    for (number, worker) in (0..).zip(&workers) {
        for task in 0..TASKS_PER_PROCESS {
            let (own, seed) = (worker.clone(), usize::from(number) * TASKS_PER_PROCESS + task);
            spawn(worker, move || work(&own, number, seed));
        }
    }
    for (process, hog) in hogs {
        spawn(process, move || {
            hog();
            HOGS.fetch_sub(1, Relaxed);
        });
    }
    finish_tasks();
    LEDGER.root().rows().for_each(|row| println!("    {row:?}"));

    // Each process holds exactly its unread messages, whoever freed the others (promise 2).
    let unread = MAILBOXES.with(core::mem::take);
    for (number, worker) in (0..).zip(&workers) {
        let own = unread.iter().flatten().filter(|message| message[0] == number);
        assert_eq!(worker.used_exact(), own.map(|message| message.capacity() + TAG).sum());
        assert!(!worker.is_cancelled() && worker.refusals() == 0);
    }
    assert_eq!(group.used_exact(), workers[2].used_exact());
    assert_eq!((refused.used_exact(), refused.peak()), (0, LIMIT));
    assert_eq!((killed.used_exact(), killed.peak()), (0, (LIMIT / NODE + 1) * NODE));
}

fn work(process: &Tracker, number: u8, seed: usize) {
    let (mut random, mut hart) = (seed, csr!("mhartid"));
    let (mut rounds, mut migrations, mut foreign_frees) = (0, 0, 0);
    while HOGS.load(Relaxed) > 0
        || rounds < ROUNDS
        || migrations < MIGRATIONS
        || foreign_frees < FOREIGN_FREES
    {
        random = random.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let mut message = vec![number; 1 + (random >> 56)];
        if rounds % 4 == 0
            && let Err(error) = LEDGER.refusable(0, || message.try_reserve_exact(500))
        {
            // Only the worker that shares a limit with a hog may be refused, by their group.
            let Error::Refused { tracker, .. } = error else { panic!("{error}") };
            assert_eq!((process.name(), tracker.as_str()), ("sibling", "root/group"));
        }
        // A task may also be switched out in a scope that is not its process's.
        LEDGER.root().scope(|| {
            drop(black_box(vec![number; 64]));
            assert_eq!(LEDGER.current(), LEDGER.root());
        });
        assert_eq!(LEDGER.current(), *process);

        if let Some(old) = MAILBOXES.with(|boxes| boxes[(random >> 40) % 32].replace(message)) {
            assert!(old.iter().all(|byte| *byte == old[0]), "a message was overwritten");
            foreign_frees += usize::from(old[0] != number);
        }
        if rounds % 16 == 0 {
            LEDGER.checkpoint().unwrap();
        }
        let now = csr!("mhartid");
        migrations += usize::from(core::mem::replace(&mut hart, now) != now);
        rounds += 1;
    }
}

/// Takes refusable bytes up to the last one (promise 3).
fn ask_for_all() {
    let mut hoard: Vec<u8> = Vec::new();
    let mut step = KIB;
    while step > 0 {
        let wanted = hoard.capacity() + step;
        match LEDGER.refusable(0, || black_box(&mut hoard).try_reserve_exact(wanted)) {
            Ok(()) => {}
            Err(Error::Refused { .. }) => step /= 2,
            Err(error) => panic!("{error}"),
        }
    }
    assert_eq!(hoard.capacity() + TAG, LIMIT);
}

/// Takes forced bytes until a checkpoint fails (promise 4). Returning frees them.
fn hoard_until_stopped() -> Error {
    let mut hoard: LinkedList<Chunk> = LinkedList::new();
    loop {
        black_box(&mut hoard).push_back([0; size_of::<Chunk>()]);
        if let Err(error) = LEDGER.checkpoint() {
            return error;
        }
    }
}

fn pass_own_limit() {
    let error = hoard_until_stopped();
    assert!(matches!(error, Error::OverLimit { limit: LIMIT, .. }), "{error}");
}

fn pass_groups_limit() {
    let error = hoard_until_stopped();
    assert!(matches!(error, Error::Cancelled { cause: Cause::AncestorOverLimit, .. }), "{error}");
}
