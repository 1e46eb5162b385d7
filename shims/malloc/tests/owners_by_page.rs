//! Owners by page over the real jemalloc. It is one test, since it reads the process's overhead.

#![cfg(supported)]

use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::AcqRel;
use std::thread;

use heapledger::{MIB, Tracker, ledger, root};
use heapledger_malloc as _;

unsafe extern "C" {
    fn malloc_trim(spare: usize) -> libc::c_int;
}

fn malloc_for(tenant: &Tracker, size: usize) -> *mut libc::c_void {
    // SAFETY: the call has no preconditions.
    tenant.scope(|| std::hint::black_box(unsafe { libc::malloc(size) }))
}

fn trim() {
    // SAFETY: the call has no preconditions.
    unsafe { malloc_trim(0) };
}

/// Fills 64 MiB with blocks of the tenants in turn, and frees them. Returns the overhead in between.
fn fill_and_free(tenants: &[Tracker]) -> usize {
    let owners = tenants.iter().cycle().take(2 * MIB);
    let blocks: Vec<_> = owners.map(|tenant| malloc_for(tenant, 32)).collect();
    tenants.iter().for_each(|it| assert_eq!(it.used_exact(), 64 * MIB / tenants.len()));
    let overhead = ledger().overhead();
    // SAFETY: each block is live.
    blocks.into_iter().for_each(|block| unsafe { libc::free(block) });
    trim();
    overhead
}

/// Threads make blocks of changing sizes for any tenant, free each other's, and have pages purged.
fn trade(tenants: &[Tracker]) {
    let mailboxes: Vec<AtomicPtr<libc::c_void>> = (0..4096).map(|_| AtomicPtr::default()).collect();
    // SAFETY: a mailbox holds null or a live block, and the swap gives that to one thread.
    let post = |at: usize, block| unsafe { libc::free(mailboxes[at % 4096].swap(block, AcqRel)) };
    let work = |mut seed: u64| {
        for round in 0..100_000 {
            seed = seed.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
            let random = (seed >> 32) as usize;
            let block =
                malloc_for(&tenants[random % 4], 1 + (random >> 2) % (16 << (round / 4096 % 12)));
            post(random >> 20, block);
            if round % 10_000 == 0 {
                trim();
            }
        }
    };
    thread::scope(|scope| (0..16).for_each(|seed| _ = scope.spawn(move || work(seed))));
    (0..4096).for_each(|at| post(at, ptr::null_mut()));
}

#[test]
fn each_tenant_is_credited_and_the_table_gives_its_memory_back() {
    let tenants: Vec<Tracker> = (0..4).map(|_| root().child("tenant").build().unwrap()).collect();
    let before = ledger().overhead();
    assert!(fill_and_free(&tenants[..1]) < before + MIB / 4);
    assert!(fill_and_free(&tenants) > before + 7 * MIB);
    assert!(ledger().overhead() < before + MIB / 4, "{}", ledger().overhead() - before);
    trade(&tenants);
    tenants.iter().for_each(|tenant| assert_eq!(tenant.used_exact(), 0));
}
