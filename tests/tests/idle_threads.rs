//! What the caches of many threads hold. It has the process to itself, since it reads all of them.

#![cfg(target_os = "linux")]

use std::hint::black_box;
use std::sync::{Barrier, RwLock};
use std::thread;

use heapledger::{KIB, MIB, Tracked, cache};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

const THREADS: usize = 10_000;

/// The bytes that glibc has handed out, and has not had back.
#[cfg(target_env = "gnu")]
fn in_use() -> usize {
    // SAFETY: the call has no preconditions.
    unsafe { libc::mallinfo2() }.uordblks
}

#[test]
fn ten_thousand_idle_threads_keep_no_more_than_the_bound_and_give_it_back() {
    let (has_worked, may_end, before) = (Barrier::new(2), RwLock::new(()), cache::bytes());
    let idling = may_end.write().unwrap();
    thread::scope(|scope| {
        // Each would keep 128 KiB if it could, which makes 1.2 GiB.
        let work = || {
            drop(black_box([(); 256].map(|()| Vec::<u8>::with_capacity(500))));
            has_worked.wait();
            drop(may_end.read());
        };
        let spawn = |_| {
            let thread = thread::Builder::new().stack_size(64 * KIB).spawn_scoped(scope, work);
            has_worked.wait();
            thread.unwrap()
        };
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        assert!((32 * MIB..=64 * MIB).contains(&cache::bytes()), "{}", cache::bytes());
        assert!(heapledger::root().snapshot().cached.is_some_and(|bytes| bytes >= 32 * MIB));
        // glibc's own state for a thread, and its handle, take under 4 KiB.
        #[cfg(target_env = "gnu")]
        assert!(in_use() < 64 * MIB + THREADS * 4 * KIB, "{}", in_use());
        drop(idling);
        // Only `join` waits for a thread's destructors.
        threads.into_iter().for_each(|thread| thread.join().unwrap());
    });
    assert!(cache::bytes() <= before + MIB);

    let query = heapledger::root().child("query").build().unwrap();
    let counted = || query.scope(|| (black_box(vec![1u8; 100]), query.used_exact()).1);
    let with_cache = counted();
    cache::turn_off();
    assert_eq!(counted(), with_cache);
    // The thread that started this test is idle, and keeps what it has.
    assert!(cache::bytes() <= before);
}
