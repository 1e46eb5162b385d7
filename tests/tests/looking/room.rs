//! Profiles, snapshots and scrapes in a process that is nearly full.

use std::hint::black_box;
use std::{io, thread};

use heapledger::pressure::{Config, Level, Monitor, Reading};
use heapledger::report::Collector;
use heapledger::{GIB, KIB, MIB, Tracker, pressure, profile, report, root};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::{Turn, within};

#[inline(never)]
fn load_rows(bytes: usize) -> (Vec<u8>, u32) {
    black_box((vec![1; bytes], line!()))
}

/// Allocates a block from a stack that spells `number`, so that each number has its own.
#[inline(never)]
fn from_own_stack(number: usize, digits: u32) -> Vec<u8> {
    match (digits, number % 2) {
        (0, _) => load_rows(4 * KIB).0,
        (_, 0) => black_box((from_own_stack(number / 2, digits - 1), 0u8)).0,
        _ => black_box((1u64, from_own_stack(number / 2, digits - 1))).1,
    }
}

fn scrape() -> String {
    let mut page = String::new();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector::to_depth(1)));
    prometheus_text::encode(&mut page, &registry).unwrap();
    page
}

#[test]
fn a_profile_has_files_and_lines_in_two_mebibytes() {
    let _turn = Turn::take();
    let query = root().child("query").query().build().unwrap();
    let (_rows, line) = query.scope(|| load_rows(38 * MIB));
    let profile = within(2 * MIB, || profile::live().unwrap());
    query.checkpoint().unwrap();
    let mut calls = profile.stacks[0].calls();
    let call = calls.find(|call| call.function() == "looking::room::load_rows").unwrap();
    assert!(call.file().unwrap().ends_with("/tests/looking/room.rs"), "{call:?}");
    assert_eq!(call.line(), Some(line));
}

#[test]
fn many_deep_stacks_thin_out_for_readers_that_share_the_room() {
    let _turn = Turn::sampling_every(4096);
    let _held: Vec<Vec<u8>> = (0..10_000).map(|number| from_own_stack(number, 60)).collect();
    let look = || {
        let profile = profile::live().unwrap();
        profile.write_pprof(io::sink()).unwrap();
        profile.write_folded(io::sink()).unwrap();
        // With some hundred samples left, the standard error is under 10%.
        assert!(profile.bytes().abs_diff(40 * MIB) < 20 * MIB, "{}", profile.bytes());
        profile.interval
    };
    assert_eq!(look(), 4096);
    assert!(within(2 * MIB, look) > 4096);
    within(12 * MIB, || thread::scope(|threads| (0..6).for_each(|_| _ = threads.spawn(look))));
}

#[test]
fn a_profile_keeps_below_the_monitors_limit() {
    let _turn = Turn::sampling_every(4096);
    let _held: Vec<Vec<u8>> = (0..10_000).map(|number| from_own_stack(number, 60)).collect();
    let reading =
        Reading { resident: 95 * MIB, purgeable: 0, physical: 8 * GIB, available: 4 * GIB };
    let _monitor = Monitor::start_with(Config::with_limit(100 * MIB), move || Ok(reading)).unwrap();
    assert_eq!(pressure::status().unwrap().level, Level::Soft);
    let before = root().used_exact();
    root().reset_peak();
    profile::live().unwrap().write_pprof(io::sink()).unwrap();
    assert!(root().peak() - before < 5 * MIB, "{}", root().peak() - before);
}

#[test]
fn small_trackers_are_merged_where_there_is_no_room_to_list_them() {
    let _turn = Turn::take();
    let build = |name: &str| root().child(name).build().unwrap();
    let large = build("large");
    let _left = large.child("request").build().unwrap().scope(|| load_rows(8 * MIB));
    let tenants: Vec<Tracker> = (0..10_000).map(|n| build(&format!("tenant-{n}"))).collect();
    let _held: Vec<_> = tenants.iter().map(|tenant| tenant.charge(100)).collect();

    for look in [report::snapshot, || root().snapshot()] {
        let snapshot = within(MIB, look);
        assert_eq!((&*snapshot.children[0].name, snapshot.retained), ("large", 8 * MIB));
        let small = || snapshot.children[1..].iter();
        assert_eq!(small().map(|child| child.merged.max(1)).sum::<usize>(), 10_000);
        assert_eq!(small().map(|child| child.used).sum::<usize>(), 1_000_000);
    }
    assert_eq!(within(MIB, || root().holders())[0].path, "root/large/request");
    assert!(within(2 * MIB, scrape).contains("_used_bytes{tracker=\"root/large\"} 8388608\n"));
    assert_eq!(report::snapshot().children.len(), 10_001);
}

#[test]
fn looking_from_a_full_tracker_that_refuses_everything_costs_it_nothing() {
    let _turn = Turn::take();
    let _rows = load_rows(MIB);
    let full = root().child("full").limit(0).refuse_from(0).build().unwrap();
    let (mut pprof, mut folded) = (Vec::new(), Vec::new());
    let snapshot = full.scope(|| {
        let profile = profile::live().unwrap();
        profile.write_pprof(&mut pprof).unwrap();
        profile.write_folded(&mut folded).unwrap();
        report::snapshot()
    });
    assert!(snapshot.to_string().contains("full") && !pprof.is_empty() && !folded.is_empty());
    assert_eq!((full.peak(), full.refusals()), (0, 0));
}

#[test]
fn a_scrape_has_the_largest_and_the_nearly_full_and_one_series_for_the_rest() {
    let _turn = Turn::take();
    let build =
        |n: usize| root().child(&format!("t-{n}")).limit(if n == 7 { 8 } else { GIB }).build();
    let tenants: Vec<Tracker> = (0..5000).map(|n| build(n).unwrap()).collect();
    let held = |n: usize| if n == 7 { 7 } else { n * 1000 + 2 * MIB * (n / 4900) };
    let _held: Vec<_> = (0..5000).map(|n| tenants[n].charge(held(n))).collect();
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector::to_depth(1)));
    let figure = |series: &str| {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &registry).unwrap();
        assert_eq!(page.matches("heapledger_used_bytes{").count(), 1 + 100 + 1 + 1);
        let start = format!("heapledger_{}\"}} ", series.replace(' ', "{tracker=\"root/"));
        page.lines().find_map(|line| line.strip_prefix(&start)?.parse::<usize>().ok())
    };
    assert_eq!([figure("used_bytes t-7"), figure("used_bytes t-4899")], [Some(7), None]);
    // Other tests may have left blocks behind.
    let rest = (0..4900).map(held).sum::<usize>() - 7;
    assert!((rest..rest + 64 * MIB).contains(&figure("used_bytes (others)").unwrap()));

    // A tenant's refusals stay in the rest's counter when it leaves, and are not added again when it returns.
    let before = figure("refusals_total (others)").unwrap();
    tenants[1].try_charge(2 * GIB).unwrap_err();
    assert_eq!(figure("refusals_total (others)"), Some(before + 1));
    let grown = tenants[1].charge(100 * MIB);
    assert_eq!(
        [figure("refusals_total (others)"), figure("refusals_total t-1")],
        [Some(before + 1), Some(1)]
    );
    drop(grown);
    assert_eq!(figure("refusals_total (others)"), Some(before + 1));
}
