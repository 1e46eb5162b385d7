//! Caches that make room for a request before it is refused.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use heapledger::pressure::{self, Cache, Registration, make_room};
use heapledger::{Charge, Error, MIB, Tracker, root, try_reserve};

use crate::monitor::alone;

/// A cache of 50 MiB when it is full.
struct Entries(Mutex<Vec<Charge>>);

impl Cache for Entries {
    fn used(&self) -> usize {
        self.0.lock().unwrap().len() * MIB
    }

    fn set_capacity(&self, percent: u8) {
        self.0.lock().unwrap().truncate(usize::from(percent) / 2);
    }
}

fn tenant_with_cache(mebibytes: usize) -> (Tracker, Arc<Entries>, Registration) {
    let tenant = root().child("tenant").limit(64 * MIB).build().unwrap();
    let entries = (0..mebibytes).map(|_| tenant.charge(MIB).unwrap()).collect();
    let cache = Arc::new(Entries(Mutex::new(entries)));
    let registration = pressure::add_cache_for(&tenant, cache.clone());
    (tenant, cache, registration)
}

#[test]
fn a_reservation_that_a_cache_can_make_room_for_is_granted_the_first_time() {
    let _alone = alone();
    for (cached, wanted, least_kept) in [(50, 20, 25), (50, 56, 0), (10, 56, 1)] {
        let (tenant, cache, _registration) = tenant_with_cache(cached);
        let (_neighbour, other, _registration) = tenant_with_cache(50);
        let mut rows = Vec::<u8>::new();
        let query = tenant.child("q").build().unwrap();
        assert_eq!(query.scope(|| try_reserve(&mut rows, wanted * MIB)), Ok(()));
        assert!(tenant.peak() <= 64 * MIB && other.used() == 50 * MIB);
        // A tenant that is over 90% full goes on shrinking its cache.
        assert!(cache.used() >= least_kept * MIB || tenant.peak() > 57 * MIB);
    }
}

#[test]
fn a_hash_table_is_given_room_for_its_buckets() {
    let _alone = alone();
    let (tenant, _cache, _registration) = tenant_with_cache(50);
    let mut keys = HashSet::<u64>::new();
    assert_eq!(tenant.scope(|| try_reserve(&mut keys, 2 * MIB)), Ok(()));
}

#[test]
fn a_cache_is_left_alone_if_it_could_not_help() {
    let _alone = alone();
    let (tenant, cache, _registration) = tenant_with_cache(50);
    let query = tenant.child("q").limit(20 * MIB).build().unwrap();
    let _held = query.charge(5 * MIB).unwrap();
    assert!(!make_room(&tenant, 65 * MIB) && !make_room(&tenant, usize::MAX));
    assert!(!make_room(&query, 16 * MIB));
    assert_eq!(cache.used(), 50 * MIB);
}

#[test]
fn there_is_no_room_without_a_cache_or_beyond_what_it_holds() {
    let _alone = alone();
    let (tenant, _cache, _registration) = tenant_with_cache(10);
    let _held = tenant.charge(40 * MIB).unwrap();
    assert!(!make_room(&tenant, 30 * MIB));
    assert!(!make_room(&root().child("bare").limit(MIB).build().unwrap(), 1));
}

#[test]
fn a_caller_that_holds_the_caches_lock_is_refused() {
    let _alone = alone();
    let (tenant, cache, _registration) = tenant_with_cache(50);
    let _locked = cache.0.lock().unwrap();
    let outcome = tenant.scope(|| try_reserve(&mut Vec::<u8>::new(), 20 * MIB));
    assert!(matches!(outcome, Err(Error::Refused { .. })));
}
