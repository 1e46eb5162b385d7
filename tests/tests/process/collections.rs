//! The standard collections and hashbrown under a limit.

use std::collections::{BinaryHeap, HashMap, HashSet, VecDeque};

use heapledger::{Error, KIB, MIB, TryReserve, try_reserve};

use crate::{HEAP, tracker};

/// What a block of this size is charged, which depends on the backend.
fn counted(size: usize) -> usize {
    let scratch = tracker(MIB);
    let _block = scratch.scope(|| std::hint::black_box(vec![0u8; size]));
    scratch.used_exact()
}

fn is_refused_cleanly(mut collection: impl TryReserve) {
    let query = tracker(64 * KIB);
    query.scope(|| try_reserve(&mut collection, 1000)).unwrap();
    let before = (query.used_exact(), query.peak());
    assert!(before.0 >= 1000);
    let error = query.scope(|| try_reserve(&mut collection, MIB)).unwrap_err();
    assert!(matches!(error, Error::Refused { limit, .. } if limit == 64 * KIB), "{error}");
    assert_eq!(query.scope(|| try_reserve(&mut collection, usize::MAX)), Err(Error::TooLarge));
    assert_eq!((query.used_exact(), query.peak()), before);
    drop(collection);
    assert_eq!(query.used_exact(), 0);
}

#[test]
fn try_reserve_serves_every_standard_collection() {
    is_refused_cleanly(String::new());
    is_refused_cleanly(Vec::<u32>::new());
    is_refused_cleanly(VecDeque::<u32>::new());
    is_refused_cleanly(BinaryHeap::<u32>::new());
    is_refused_cleanly(HashSet::<u32>::new());
    is_refused_cleanly(HashMap::<u32, u64>::new());
}

#[test]
fn allocations_after_try_reserve_are_forced_again() {
    let query = tracker(1);
    let forced = query.scope(|| {
        try_reserve(&mut Vec::<u8>::new(), 100).unwrap_err();
        try_reserve(&mut Vec::<()>::new(), 100).unwrap();
        std::hint::black_box(vec![0u8; 60])
    });
    assert_eq!((forced.len(), query.used_exact()), (60, counted(60)));
}

#[test]
#[cfg(target_pointer_width = "64")]
fn the_backends_failure_is_not_a_refusal() {
    let query = heapledger::root().child("unlimited").build().unwrap();
    let error = query.scope(|| try_reserve(&mut Vec::<u8>::new(), MIB << 38)).unwrap_err();
    assert!(matches!(error, Error::OutOfMemory { .. }), "{error}");
    assert_eq!(query.peak(), 0);
}

#[test]
fn hashbrown_takes_the_explicit_allocators() {
    let query = tracker(MIB);
    let mut strict = hashbrown::HashMap::<u64, u64, _, _>::new_in(HEAP.strict_allocator(&query));
    let mut keys = 0..;
    while strict.try_reserve(1).is_ok() {
        strict.insert(keys.next().unwrap(), 0);
    }
    assert!((MIB / 2..=MIB).contains(&query.peak()));
    let mut forced = hashbrown::HashMap::<u64, u64, _, _>::new_in(HEAP.allocator(&query));
    forced.extend((0..100_000).map(|key| (key, key)));
    assert!(query.used_exact() > MIB);
    drop((strict, forced));
    assert_eq!(query.used_exact(), 0);
}

#[test]
fn a_vector_that_cannot_double_takes_what_it_needs() {
    let query = heapledger::root().child("query").limit(3 << 20).build().unwrap();
    let mut rows = query.scope(|| std::hint::black_box(vec![0u8; 2 << 20]));
    query.scope(|| heapledger::try_reserve(&mut rows, 1)).unwrap();
    assert_eq!(rows.capacity(), rows.len() + 1);
    assert!(query.scope(|| heapledger::try_reserve(&mut rows, (1 << 20) + 1)).is_err());
}

#[test]
fn a_short_collection_takes_less_than_stds_first_capacity() {
    fn fits(limit: usize, mut collection: impl TryReserve, additional: usize) -> (bool, usize) {
        let query = tracker(limit);
        (query.scope(|| try_reserve(&mut collection, additional)).is_ok(), query.refusals())
    }
    type Row = [u8; 1000];
    assert_eq!(fits(counted(1), String::new(), 1), (true, (counted(1) < counted(8)).into()));
    assert_eq!(fits(counted(1000), Vec::<Row>::new(), 1), (true, 1));
    assert_eq!(fits(counted(2000), vec![[0u8; 1000]], 1), (true, 1));
    assert_eq!(fits(counted(3000), VecDeque::<Row>::new(), 3), (true, 1));
    assert_eq!(fits(2 * KIB, BinaryHeap::<[u8; 1024]>::new(), 1), (true, 1));
    // Where there is no less to ask for, it is refused once.
    assert_eq!(fits(3 * KIB, Vec::<Row>::new(), 4), (false, 1));
    assert_eq!(fits(KIB, Vec::<[u8; 1025]>::new(), 1), (false, 1));
}
