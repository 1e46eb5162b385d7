//! Requests that do not fit in an ancestor, and so may be innocent, and blocks that outlive their work.

use heapledger::{KIB, MIB, Tracker};

use crate::{block_on, filled, turn};

fn tenant_with<const N: usize>(limit: usize) -> (Tracker, [Tracker; N]) {
    let tenant = heapledger::root().child("tenant").limit(limit).overflow().build().unwrap();
    let works = [(); N].map(|()| tenant.child("work").build().unwrap());
    (tenant, works)
}

#[test]
fn a_runaway_without_a_limit_of_its_own_is_held_to_its_tenants() {
    let _turn = turn();
    let (tenant, [runaway, small]) = tenant_with(16 * MIB);
    let _held: Vec<_> = runaway.scope(|| (0..5000).map(|_| filled(8 * KIB)).collect());
    assert!(tenant.used_exact() <= 18 * MIB && runaway.on_disk() > 20 * MIB);
    let _little = small.scope(|| filled(512 * KIB));
    assert_eq!((small.on_disk(), small.checkpoint()), (0, Ok(())));
    assert!(runaway.checkpoint().is_err());
}

#[test]
fn one_huge_request_stops_its_own_work_and_no_other() {
    let _turn = turn();
    let (tenant, [runaway, large]) = tenant_with(16 * MIB);
    let _large = large.scope(|| filled(12 * MIB));
    let _huge = runaway.scope(|| filled(32 * MIB));
    assert_eq!((tenant.used_exact(), large.checkpoint()), (12 * MIB, Ok(())));
    let error = runaway.checkpoint().unwrap_err().to_string();
    assert_eq!(error, "root/tenant is over its limit: it holds 44 MiB and its limit is 16 MiB");
}

#[test]
fn the_request_that_tips_a_tenant_over_is_not_blamed() {
    let _turn = turn();
    let (_, [hog, innocent]) = tenant_with(16 * MIB);
    let _most = hog.scope(|| filled(14 * MIB));
    let _rest = innocent.scope(|| filled(2 * MIB + 512 * KIB));
    assert_eq!((innocent.on_disk(), innocent.checkpoint()), (0, Ok(())));
    assert!(hog.checkpoint().is_err());
}

#[test]
fn many_small_works_cannot_take_a_tenant_far_past_its_limit() {
    let _turn = turn();
    let (tenant, works) = tenant_with::<64>(16 * MIB);
    let _held = works.each_ref().map(|work| work.scope(|| filled(512 * KIB)));
    assert_eq!((tenant.used_exact(), tenant.on_disk()), (20 * MIB, 12 * MIB));
}

fn request(tenant: &Tracker) -> Tracker {
    tenant.child("request").query().limit(4 * MIB).build().unwrap()
}

#[test]
fn a_tenants_leftovers_close_its_admission_until_they_are_freed() {
    let _turn = turn();
    let (tenant, [running]) = tenant_with(16 * MIB);
    let mut cache = Vec::with_capacity(100);
    for _ in 0..100 {
        let store = async { cache.push(filled(8 * MIB)) };
        assert!(block_on(request(&tenant).run_strict(store)).is_err());
    }
    assert_eq!(tenant.on_disk(), 24 * MIB);
    assert_eq!(request(&tenant).checkpoint().unwrap_err().limit_depth(), Some(1));
    assert_eq!(running.checkpoint(), Ok(()));
    assert_eq!(request(&tenant_with::<0>(16 * MIB).0).checkpoint(), Ok(()));
    cache.truncate(1);
    assert_eq!(request(&tenant).checkpoint(), Ok(()));
}

#[test]
fn leftovers_count_through_groups_and_only_against_the_nearest_limit() {
    let _turn = turn();
    let (server, []) = tenant_with(20 * MIB);
    let [tenant, other] = [(); 2].map(|()| server.child("t").limit(8 * MIB).build().unwrap());
    let group = tenant.child("group").build().unwrap();
    let runaway = request(&group);
    let _kept = runaway.child("parse").build().unwrap().scope(|| filled(32 * MIB));
    drop(runaway);
    assert!(request(&group).checkpoint().is_err() && request(&tenant).checkpoint().is_err());
    assert_eq!(request(&other).checkpoint(), Ok(()));
}

#[test]
fn a_runaway_that_is_still_running_closes_no_admission() {
    let _turn = turn();
    let (tenant, []) = tenant_with(16 * MIB);
    let runaway = request(&tenant);
    let _held = runaway.scope(|| filled(32 * MIB));
    runaway.cancel();
    assert_eq!(request(&tenant).checkpoint(), Ok(()));
}
