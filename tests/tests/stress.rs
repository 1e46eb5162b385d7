//! Real threads that do everything at once. The sanitizers run this too.

use std::cell::RefCell;
use std::sync::{Barrier, Mutex};
use std::thread;

use heapledger::{Error, KIB, MIB, Tracked, Tracker};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

const THREADS: usize = 1000;
const ROUNDS: usize = 40;

/// Frees a tenant's block, and allocates, while its thread is torn down.
struct LastWords(Tracker, Vec<u8>);

impl Drop for LastWords {
    fn drop(&mut self) {
        self.0.scope(|| self.1.extend_from_slice(&[7; 5000]));
    }
}

thread_local! {
    static LAST_WORDS: RefCell<Option<LastWords>> = const { RefCell::new(None) };
}

fn next(seed: &mut u64) -> usize {
    *seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
    (*seed >> 33) as usize
}

/// The child allocates, reads the figures and builds a tracker, each of which takes locks that a
/// vanished thread may have held.
fn fork_and_check(tenant: &Tracker) {
    // SAFETY: the child only allocates and uses the ledger, which is what is being tested.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            let exact = tenant.child("child").build().is_ok_and(|tracker| {
                let block = tracker.scope(|| std::hint::black_box(vec![1u8; 8 * KIB]));
                tracker.used_exact() == block.len() && tenant.used_exact() >= block.len()
            });
            libc::_exit((!exact).into());
        }
        let mut status = -1;
        assert_eq!((libc::waitpid(child, &mut status, 0), status), (child, 0));
    }
}

fn work(index: usize, tenants: &[Tracker], mailboxes: &[Mutex<Vec<u8>>]) {
    let seed = &mut (index as u64);
    let tenant = &tenants[index % tenants.len()];
    LAST_WORDS.set(Some(LastWords(tenant.clone(), tenant.scope(|| vec![1; 100]))));
    for round in 0..ROUNDS {
        let query = tenant.child("query").limit(64 * KIB).build().unwrap();
        // Small requests that may be refused have a fast path of their own.
        let strict = query.child("strict").limit(4 * KIB).refuse_from(0).build().unwrap();
        strict.scope(|| {
            let mut parts = [const { Vec::<u8>::new() }; 8];
            parts.iter_mut().for_each(|part| _ = part.try_reserve_exact(next(seed) % KIB));
        });
        let mut block = query.scope(|| vec![index as u8; 1 + next(seed) % (8 * KIB)]);
        match query.scope(|| heapledger::try_reserve(&mut block, next(seed) % (96 * KIB))) {
            Ok(()) | Err(Error::Refused { .. }) => assert!(query.used_exact() <= 64 * KIB),
            Err(error) => panic!("{error}"),
        }
        // Another thread frees the block, after its tracker is gone.
        let theirs =
            std::mem::replace(&mut *mailboxes[next(seed) % mailboxes.len()].lock().unwrap(), block);
        assert!(theirs.first() == theirs.last());
        match next(seed) % 200 {
            // Frees of many owners in a row open and evict leases.
            40..50 => query.scope(|| {
                let first: usize = next(seed) % (mailboxes.len() - 32);
                mailboxes[first..][..32].iter().for_each(|it| *it.lock().unwrap() = Vec::new());
            }),
            0 => tenant.set_limit(Some((1 + next(seed) % 4) * MIB)),
            1 => heapledger::ledger().flush(),
            2..20 => drop(query.scope(heapledger::checkpoint)),
            20..40 => thread::yield_now(),
            _ => {}
        }
        if round == ROUNDS / 2 && index.is_multiple_of(100) {
            fork_and_check(tenant);
        }
    }
}

#[test]
fn a_thousand_threads_leave_every_tenant_at_zero() {
    let tenants: Vec<Tracker> = (0..8)
        .map(|_| heapledger::root().child("tenant").limit(2 * MIB).build().unwrap())
        .collect();
    let mailboxes: Vec<Mutex<Vec<u8>>> = (0..256).map(|_| Mutex::default()).collect();
    let start = Barrier::new(THREADS);
    thread::scope(|scope| {
        let (tenants, mailboxes, start) = (&tenants, &mailboxes, &start);
        let spawn = |index| {
            let builder = thread::Builder::new().stack_size(256 * KIB);
            builder.spawn_scoped(scope, move || {
                start.wait();
                work(index, tenants, mailboxes);
            })
        };
        // Only `join` waits for a thread's destructors.
        let threads: Vec<_> = (0..THREADS).map(spawn).collect();
        threads.into_iter().for_each(|thread| thread.unwrap().join().unwrap());
    });
    assert!(tenants.iter().any(|tenant| tenant.used_exact() > 0));
    drop(mailboxes);
    for tenant in &tenants {
        assert_eq!(tenant.used_exact(), 0);
    }
}
