//! What becomes of a request that does not fit, and of its block.

use std::hint::black_box;
use std::thread;

use heapledger::{Error, KIB, MIB, overflow};

use crate::{QUOTA, block_on, filled, query, turn};

#[test]
fn work_within_its_limit_never_touches_the_disk() {
    let _turn = turn();
    let query = query(4 * MIB);
    let _held = query.scope(|| filled(4 * MIB));
    assert_eq!((query.used_exact(), query.on_disk(), overflow::file_size()), (4 * MIB, 0, 0));
    assert_eq!(query.checkpoint(), Ok(()));
}

#[test]
fn a_tracker_that_has_not_opted_in_is_forced_as_ever() {
    let _turn = turn();
    let plain = heapledger::root().child("plain").limit(MIB).build().unwrap();
    let _held = plain.scope(|| filled(4 * MIB));
    assert_eq!((plain.used_exact(), overflow::file_size()), (4 * MIB, 0));
}

#[test]
fn bytes_on_disk_are_shown_apart_and_count_against_no_ancestor() {
    let _turn = turn();
    let tenant = heapledger::root().child("tenant").limit(2 * MIB).overflow().build().unwrap();
    let query = tenant.child("query").limit(MIB).build().unwrap();
    let _held = query.scope(|| filled(8 * MIB));
    assert_eq!((tenant.used_exact(), tenant.peak()), (0, 0));
    assert_eq!((query.on_disk(), tenant.on_disk()), (8 * MIB, 8 * MIB));
    assert_eq!(tenant.checkpoint(), Ok(()));
    assert_eq!(
        query.checkpoint().unwrap_err().to_string(),
        "root/tenant/query is over its limit: it holds 8 MiB and its limit is 1 MiB"
    );
}

#[test]
fn checkpoints_fail_while_the_excess_is_held_and_at_least_once() {
    let _turn = turn();
    let query = query(MIB);
    let held = query.scope(|| filled(2 * MIB));
    assert!(query.checkpoint().is_err() && query.checkpoint().is_err());
    drop(held);
    assert_eq!(query.checkpoint(), Ok(()));

    drop(query.scope(|| filled(2 * MIB)));
    assert!(matches!(query.checkpoint(), Err(Error::OverLimit { .. })));
    assert_eq!(query.checkpoint(), Ok(()));
}

#[test]
fn a_small_block_left_on_disk_does_not_stop_the_tracker_for_good() {
    let _turn = turn();
    let query = heapledger::root().child("query").limit(MIB).cap(0).overflow().build().unwrap();
    let (full, survivor) = query.scope(|| (filled(MIB), filled(100)));
    assert!(query.on_disk() >= 100 && query.checkpoint().is_err());
    drop(full);
    assert_eq!((query.checkpoint(), survivor), (Ok(()), filled(100)));
}

#[test]
fn a_request_that_can_take_an_error_is_refused_and_clean_up_is_forced() {
    let _turn = turn();
    let query = query(MIB);
    let refusal = query.scope(|| heapledger::try_reserve(&mut Vec::<u8>::new(), 2 * MIB));
    assert!(matches!(refusal, Err(Error::Refused { .. })));
    assert_eq!(query.checkpoint(), Ok(()));
    let _held = query.scope(|| heapledger::without_refusals(|| filled(2 * MIB)));
    assert_eq!((query.used_exact(), query.on_disk()), (2 * MIB, 0));
}

#[test]
fn a_block_keeps_its_contents_as_it_moves_to_disk_and_back() {
    let _turn = turn();
    let (query, other) = (query(64 * KIB), query(16 * MIB));
    let mut numbers = Vec::new();
    query.scope(|| (0..MIB).for_each(|number| numbers.push(number)));
    assert_eq!((query.used_exact(), query.on_disk()), (0, 8 * MIB));
    for len in [MIB / 2, MIB / 32, 10] {
        numbers.truncate(len);
        query.scope(|| numbers.shrink_to_fit());
        assert!(numbers.iter().copied().eq(0..len));
        assert!((len * 8..len * 8 + 32).contains(&(query.on_disk() + query.used_exact())));
    }
    query.scope(|| numbers.reserve_exact(MIB / 4));
    other.scope(|| numbers.reserve_exact(MIB));
    assert!(numbers.iter().copied().eq(0..10) && other.used_exact() > 8 * MIB);
    assert_eq!((query.used_exact(), query.on_disk(), overflow::file_size()), (0, 0, 0));
}

#[test]
fn blocks_on_disk_are_zeroed_and_aligned_as_asked() {
    #[repr(align(8192))]
    struct Aligned(#[expect(dead_code)] u8);
    let _turn = turn();
    let query = heapledger::root().child("query").limit(0).overflow().build().unwrap();
    query.scope(|| {
        let aligned = black_box(Box::new(Aligned(0)));
        assert_eq!(std::ptr::from_ref(&*aligned).addr() % 8192, 0);
        for len in [1, 100, 4 * KIB, 100 * KIB, 3 * MIB] {
            drop(filled(len));
            assert!(black_box(vec![0u8; len]).iter().all(|byte| *byte == 0));
        }
    });
    assert_eq!((query.peak(), query.on_disk(), overflow::file_size()), (0, 0, 0));
}

#[test]
fn blocks_on_disk_outlive_their_tracker_and_are_freed_by_any_thread_in_any_scope() {
    let _turn = turn();
    let tenant = heapledger::root().child("tenant").build().unwrap();
    let query = tenant.child("query").limit(0).overflow().build().unwrap();
    let [own, foreign] = [(); 2].map(|()| query.scope(|| [8, KIB, 8 * KIB, 2 * MIB].map(filled)));
    query.scope(|| drop(own));
    drop(query);
    assert!(tenant.on_disk() > 2 * MIB);
    thread::spawn(|| drop(foreign)).join().unwrap();
    assert_eq!((tenant.used_exact(), tenant.on_disk(), overflow::file_size()), (0, 0, 0));
    assert_eq!(tenant.children().count(), 0);
}

#[test]
fn with_the_quota_spent_a_request_is_forced_and_the_thread_goes_on() {
    let _turn = turn();
    let query = query(MIB);
    let _held = query.scope(|| [filled(QUOTA), filled(2 * MIB), filled(100)]);
    assert_eq!((query.on_disk(), overflow::file_size()), (QUOTA, QUOTA));
    assert!(query.used_exact() > 2 * MIB && query.checkpoint().is_err());
}

#[test]
fn a_temporary_keeps_its_disk_space_for_the_next() {
    let _turn = turn();
    let query = query(0);
    let page_faults = || {
        // SAFETY: the call only fills `usage`, for which zeros are valid.
        unsafe {
            let mut usage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &mut usage);
            usage.ru_minflt + usage.ru_majflt
        }
    };
    let before = page_faults();
    query.scope(|| (0..5000).for_each(|_| drop(filled(100))));
    assert!(page_faults() - before < 500);
    let _all = query.scope(|| filled(QUOTA));
    assert_eq!(query.on_disk(), QUOTA);
}

#[test]
fn a_block_whose_record_makes_it_large_keeps_its_contents() {
    let _turn = turn();
    let query = query(0);
    query.scope(|| {
        let mut block = filled(MIB - 1);
        for len in [MIB, MIB - 8, 2 * MIB - 1, 2 * MIB, 2 * MIB + 1, MIB - 24, MIB - 25, 1] {
            block.reserve_exact(len.saturating_sub(block.len()));
            block.resize(len, 7);
            block.shrink_to_fit();
            assert!(query.on_disk() == len && block.iter().all(|byte| *byte == 7));
        }
    });
    assert_eq!((query.on_disk(), overflow::file_size()), (0, 0));
}

#[test]
fn an_allocator_with_no_wrapper_is_forced_and_never_gets_null() {
    use std::alloc::{GlobalAlloc, Layout, System};
    let _turn = turn();
    let (query, layout) = (query(MIB), Layout::new::<[u8; 2 * MIB]>());
    let bare = heapledger_core::Tracked::with(heapledger::ledger(), heapledger::Plain(System));
    // SAFETY: the size is not 0.
    let block = query.scope(|| unsafe { bare.alloc(layout) });
    assert!(!block.is_null() && query.used_exact() == 2 * MIB);
    // SAFETY: the block is live, and has this layout.
    unsafe { bare.dealloc(block, layout) };
}

#[test]
fn a_strict_run_fails_if_its_own_limit_sent_a_childs_block_to_disk() {
    let _turn = turn();
    let outcome = |childs_limit| {
        let query = query(4 * MIB);
        let child = query.child("parse").limit(childs_limit).build().unwrap();
        block_on(query.run_strict(async { child.scope(|| drop(filled(16 * MIB))) }))
    };
    assert_eq!(
        outcome(32 * MIB).unwrap_err().to_string(),
        "root/query is over its limit: it holds 16 MiB and its limit is 4 MiB"
    );
    assert_eq!(outcome(MIB), Ok(()));
}

#[test]
fn a_future_that_overflows_fails_at_its_next_poll_or_strictly_at_its_last() {
    let _turn = turn();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let overflow = || drop(filled(2 * MIB));
    let yields = query(MIB).run(async {
        overflow();
        tokio::task::yield_now().await;
    });
    assert!(matches!(runtime.block_on(yields), Err(Error::OverLimit { .. })));
    assert_eq!(runtime.block_on(query(MIB).run(async { overflow() })), Ok(()));
    let strict = query(MIB).run_strict(async { overflow() });
    assert_eq!(runtime.block_on(strict).unwrap_err().limit_depth(), Some(1));
}
