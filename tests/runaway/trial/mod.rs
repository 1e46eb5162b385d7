//! Runs a call that never checks beneath a limit, and fails unless it was held to that limit.

mod full_disk;
mod neighbour;
mod workloads;

use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::Instant;
use std::{env, fs, process};

use heapledger::{Builder, Error, MIB, Tracker, overflow};
use tokio::runtime::Runtime;

use self::neighbour::{MOST_ANONYMOUS, Seen, anonymous, beside};
use self::workloads::{Held, Workload};

const USAGE: &str = "usage: runaway FOLDER WORKLOAD WAY [LIMIT_MIB [QUOTA_MIB [ROUNDS]]]
       runaway FOLDER full-disk
WORKLOAD is gzip, json, boxes, vec, vectors or map, and wants 8 times the limit.
WAY is scope, run or isolate, or plain for a scope without overflow.
full-disk fills the disk that FOLDER is on, so it is for a guest.";

pub fn main() {
    let args: Vec<String> = env::args().skip(1).collect();
    if let [folder, name] = &args[..]
        && name == "full-disk"
    {
        enable(folder, 64 * MIB);
        return full_disk::check(folder.as_ref());
    }
    let number = |at: usize, default: usize| args.get(at).map_or(Some(default), |n| n.parse().ok());
    let ([folder, name, way, ..], Some(limit), Some(quota), Some(rounds)) =
        (&args[..], number(3, 64), number(4, 4096), number(5, 1))
    else {
        usage()
    };
    let Some((_, workload)) = workloads::ALL.into_iter().find(|(known, _)| known == name) else {
        usage()
    };
    enable(folder, quota * MIB);
    let trial: Trial = Trial::new(workload, way, limit * MIB);
    let (before, started) = (anonymous(), Instant::now());
    let (error, seen) = beside(&trial.tenant, || trial.round());
    let growth: f64 =
        MOST_ANONYMOUS.load(Relaxed).saturating_sub(before) as f64 / trial.limit as f64;
    let Seen { calls, failures, most_on_disk } = seen;
    println!(
        "{name} {way}: anonymous memory grew by {growth:.2} times the limit, {} MiB were on disk, \
         {failures} of a neighbour's {calls} calls failed, {:.1?}: {error}",
        most_on_disk / MIB,
        started.elapsed(),
    );
    // A run of many rounds has a small limit, beside which the threads' own memory is not small.
    assert!(growth <= 1.3 || rounds > 1, "the limit was passed");
    assert_eq!(failures, 0, "a neighbour suffered");
    if rounds > 1 {
        trial.repeat(rounds - 1);
    }
}

fn enable(folder: &str, quota: usize) {
    if let Err(error) = overflow::enable(folder, quota) {
        eprintln!("{error}");
        process::exit(1);
    }
}

fn usage() -> ! {
    eprintln!("{USAGE}");
    process::exit(2)
}

struct Trial<'w> {
    workload: Workload,
    way: &'w str,
    limit: usize,
    tenant: Tracker,
    runtime: Runtime,
}

impl<'w> Trial<'w> {
    fn new(workload: Workload, way: &'w str, limit: usize) -> Self {
        LazyLock::force(&workloads::GZIP_MEMBER);
        let tenant: Tracker = heapledger::root().child("tenant").limit(2 * limit).build().unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).build().unwrap();
        // A worker allocates a lasting list of 64 bytes in the scope of the first task that yields.
        runtime.block_on(runtime.spawn(tokio::task::yield_now())).unwrap();
        Self { workload, way, limit, tenant, runtime }
    }

    /// Runs the workload once, waits for it to end, and checks that it left nothing.
    fn round(&self) -> Error {
        let query: Builder<'_> = self.tenant.child("query").limit(self.limit);
        let query = if self.way == "plain" { query } else { query.overflow() }.build().unwrap();
        let (workload, wanted) = (self.workload, 8 * self.limit);
        let (finishing, finished) = mpsc::sync_channel::<()>(1);
        let work = move || {
            let held: Held = workload(wanted);
            heapledger::root().scope(|| MOST_ANONYMOUS.fetch_max(anonymous(), Relaxed));
            (held, finishing)
        };
        let outcome: Result<(), Error> = match self.way {
            "scope" | "plain" => query.scope(|| {
                let _held = work();
                heapledger::checkpoint()
            }),
            "run" => {
                let task = self.runtime.spawn(query.run(async {
                    let _held = work();
                    tokio::task::yield_now().await;
                }));
                self.runtime.block_on(task).unwrap()
            }
            "isolate" => heapledger::isolate(&query, work).join().map(drop),
            _ => usage(),
        };
        // The sender is dropped after what the workload held.
        finished.recv().unwrap_err();
        assert_eq!((query.used_exact(), query.on_disk(), overflow::file_size()), (0, 0, 0));
        outcome.expect_err("the caller was given no error")
    }

    /// Checks that more rounds leave no memory, tracker, file or thread behind.
    fn repeat(&self, rounds: usize) {
        let count = |folder: &str| fs::read_dir(folder).unwrap().count();
        let holdings = || (heapledger::root().used_exact(), count("/proc/self/fd"));
        let (before, resident) = (holdings(), anonymous());
        (0..rounds).for_each(|_| _ = self.round());
        let after: (usize, usize) = holdings();
        println!(
            "after {rounds} more, the root's bytes and the open files: {before:?} to {after:?}"
        );
        assert!(after.0 <= before.0 + 4096 && after.1 == before.1);
        // The allocator may keep what each thread has freed, but not what each round has.
        let (threads, kept) = (count("/proc/self/task"), anonymous().saturating_sub(resident));
        println!("there are {threads} threads, and the allocator has kept {} MiB", kept / MIB);
        assert!(threads <= 8 && kept <= threads * self.limit);
        assert!(self.tenant.children().count() <= 2);
    }
}
