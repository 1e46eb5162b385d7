//! Levels, the bound on refusable charges, and the order of reclamation.

use std::time::Duration;

use heapledger_core::arbiter::{Arbiter, Config, Level};
use heapledger_core::{Error, GIB, MIB};

use crate::machine::{holding, verdict, with_machine};

const GB: usize = 1_000_000_000;

#[test]
fn thresholds_for_16_64_and_256_gib() {
    for (gib, expected) in [
        (16, [15_461_882_265, 13_915_694_038, 858_993_459, 1_717_986_918]),
        (64, [61_847_529_062, 55_662_776_155, 3_435_973_836, 6_871_947_672]),
        (256, [247_390_116_249, 222_651_104_624, 13_743_895_347, 27_487_790_694]),
    ] {
        let at = Config::DEFAULT.thresholds(gib * GIB);
        assert_eq!([at.limit, at.soft_limit, at.low_watermark, at.warning_watermark], expected);
    }
    let tight = Config { limit_percent: 98, ..Config::DEFAULT }.thresholds(1000);
    assert_eq!((tight.low_watermark, tight.warning_watermark), (20, 40));
    assert_eq!(Config::with_limit(2000).thresholds(1000).limit, 1000);
    let warned = Config { warning_watermark: Some(10), ..Config::DEFAULT }.thresholds(1000);
    assert_eq!((warned.low_watermark, warned.warning_watermark), (10, 10));
}

#[test]
fn a_small_limit_on_a_large_machine_has_small_watermarks() {
    with_machine(256 * MIB, |machine| {
        (machine.memory.physical, machine.memory.others) = (2048 * GIB, 1958 * GIB);
        let query = holding(machine.root.child("query").query(), 40 * MIB);
        assert_eq!((machine.pass(0).level, verdict(&query)), (Level::Normal, Ok(())));
        machine.memory.others = 2048 * GIB - 160 * MIB;
        assert_eq!(machine.pass(10).level, Level::Hard);
    });
}

#[test]
fn a_senseless_setting_is_named() {
    let default = Config::DEFAULT;
    for (config, setting) in [
        (Config::with_limit(0), "limit "),
        (Config { limit_percent: 101, ..default }, "limit_percent"),
        (Config { soft_percent: 0, ..default }, "soft_percent"),
        (Config { minor_percent: 90, ..default }, "minor_percent"),
        (Config { full_percent: 100, ..default }, "full_percent"),
        (Config { low_watermark: Some(2), warning_watermark: Some(1), ..default }, "low_watermark"),
        (Config { busy_interval: Duration::ZERO, ..default }, "busy_interval"),
        (Config { idle_interval: Duration::ZERO, ..default }, "busy_interval"),
    ] {
        let error = with_machine(1, |machine| Arbiter::new(machine.queue, config).err());
        assert!(error.unwrap().to_string().starts_with(setting), "{setting}");
    }
}

#[test]
fn levels_start_just_past_their_thresholds() {
    with_machine(1000, |machine| {
        let expected = [Level::Normal, Level::Soft, Level::Soft, Level::Hard];
        for (usage, level) in [900, 901, 1000, 1001].into_iter().zip(expected) {
            machine.memory.untracked = usage;
            assert_eq!(machine.pass(0).level, level);
        }
        (machine.memory.untracked, machine.memory.physical) = (0, 10_000);
        for (available, level) in [1000, 999, 500, 499].into_iter().zip(expected) {
            machine.memory.others = 10_000 - available;
            assert_eq!(machine.pass(0).level, level);
        }
    });
}

#[test]
fn resident_memory_over_the_limit_is_hard_pressure_whatever_is_tracked() {
    with_machine(12 * GB, |machine| {
        let query = holding(machine.root.child("query"), 8_600_000_000);
        machine.memory.untracked = 3_700_000_000;
        let status = machine.pass(0);
        assert_eq!((status.level, status.tracked), (Level::Hard, 8_600_000_000));
        assert_eq!((status.usage(), status.untracked()), (12_300_000_000, 3_700_000_000));
        assert!(query.tracker().is_cancelled());
        assert!(matches!(machine.root.try_charge(1), Err(Error::MemoryShort { requested: 1, .. })));
        assert!(machine.root.charge(1).is_ok());
        drop(query);
        assert!(machine.root.try_charge(GB).is_ok());
    });
}

#[test]
fn charges_share_the_room_of_one_reading() {
    with_machine(1000, |machine| {
        machine.memory.untracked = 700;
        machine.pass(0);
        let held: Vec<_> = (0..10).filter_map(|_| machine.root.try_charge(100).ok()).collect();
        assert_eq!(held.len(), 3);
    });
}

#[test]
fn charged_memory_that_is_not_resident_yet_is_not_handed_out_again() {
    with_machine(1000, |machine| {
        let _held = machine.root.charge(800).unwrap();
        struct Untouched;
        impl heapledger_core::arbiter::Host for Untouched {
            type Error = ();
            fn read(&mut self) -> Result<heapledger::pressure::Reading, ()> {
                let (physical, available) = (GIB, GIB);
                Ok(heapledger::pressure::Reading { resident: 0, purgeable: 0, physical, available })
            }
        }
        assert_eq!(machine.arbiter.pass(Duration::ZERO, &mut Untouched).unwrap().untracked(), -800);
        assert!(machine.root.try_charge(201).is_err() && machine.root.try_charge(200).is_ok());
    });
}

#[test]
fn a_failed_reading_is_made_up_for_by_what_has_been_charged_since_the_last() {
    with_machine(1000, |machine| {
        machine.memory.untracked = 500;
        machine.pass(0);
        machine.memory.is_unreadable = true;
        for (bytes, is_stopped) in [(500, false), (501, true)] {
            let query = holding(machine.root.child("query"), bytes);
            assert_eq!(
                machine.arbiter.pass(Duration::ZERO, &mut machine.memory),
                Err("unreadable")
            );
            assert_eq!(verdict(&query).is_err(), is_stopped);
        }
        assert!(machine.root.try_charge(501).is_err() && machine.root.try_charge(500).is_ok());
    });
}

#[test]
fn purges_that_give_nothing_grow_rare_until_there_is_something_to_gain() {
    with_machine(1000, |machine| {
        machine.memory.untracked = 950;
        (0..1000).for_each(|pass| _ = machine.pass(pass * 10));
        assert_eq!(machine.memory.purges, 7);
        // The allocator keeps a freed block, and gives no figure for it.
        machine.memory.untracked += 20;
        machine.pass(10_000);
        assert_eq!(machine.memory.purges, 8);
    });
}

#[test]
fn each_remedy_is_used_only_when_the_gentler_ones_fall_short() {
    for (held, expected) in [
        (500, &["purge"][..]),
        (710, &["purge", "cache"]),
        (850, &["purge", "cache", "spill 100"]),
        (1050, &["purge", "cache", "spill 100", "root/query"]),
    ] {
        with_machine(1000, |machine| {
            let _query = holding(machine.root.child("query"), held);
            let memory = &mut machine.memory;
            (memory.purgeable, memory.full_cache, memory.spillable) = (300, 200, 100);
            if held == 710 {
                (memory.full_cache, memory.spillable) = (300, 10);
            }
            machine.pass(0);
            assert_eq!(machine.memory.log, expected);
        });
    }
}

#[test]
fn minor_reclamation_lowers_caches_gently_to_its_aim_and_they_recover() {
    with_machine(1000, |machine| {
        (machine.memory.full_cache, machine.memory.untracked) = (400, 520);
        let falling = [0, 10, 20, 30].map(|millis| machine.pass(millis).cache_percent);
        assert_eq!(falling, [90, 80, 70, 70]);
        machine.memory.untracked = 0;
        let rising = [120, 130, 220, 320].map(|millis| machine.pass(millis).cache_percent);
        assert_eq!(rising, [75, 75, 80, 85]);
        (4..10).for_each(|tenths| _ = machine.pass(tenths * 100 + 20));
        assert_eq!(machine.memory.cache_percent, 100);
    });
}

#[test]
fn full_reclamation_takes_what_it_needs_from_caches_in_one_pass() {
    with_machine(1000, |machine| {
        (machine.memory.full_cache, machine.memory.untracked) = (1000, 100);
        let status = machine.pass(0);
        assert_eq!((status.cache_percent, status.usage(), status.level), (70, 800, Level::Normal));
    });
}

#[test]
fn slow_spilling_holds_cancellation_off_until_it_stalls() {
    with_machine(1000, |machine| {
        let query = holding(machine.root.child("query"), 700);
        (machine.memory.spillable, machine.memory.spills_at_once) = (400, false);
        machine.pass(0);
        machine.memory.spillable -= 10;
        for millis in [900, 1899] {
            assert_eq!(machine.pass(millis).level, Level::Hard);
            assert!(!query.tracker().is_cancelled());
        }
        machine.pass(1900);
        assert!(query.tracker().is_cancelled());
    });
}

#[test]
fn past_the_limit_spilling_is_not_waited_for_while_usage_grows() {
    with_machine(1000, |machine| {
        let query = holding(machine.root.child("query"), 610);
        (machine.memory.spillable, machine.memory.spills_at_once) = (400, false);
        for (untracked, is_cancelled) in [(0, false), (10, false), (11, true)] {
            machine.memory.untracked = untracked;
            machine.pass(untracked as u64);
            assert_eq!(query.tracker().is_cancelled(), is_cancelled);
        }
    });
}

#[test]
fn passes_come_sooner_under_pressure_and_after_fast_growth() {
    with_machine(100 * GIB, |machine| {
        let millis = Duration::from_millis;
        assert_eq!(machine.arbiter.rest(millis(0)), millis(0));
        machine.pass(0);
        assert_eq!(machine.arbiter.rest(millis(60)), millis(40));
        let _grown = machine.root.charge(46 * GIB).unwrap();
        assert_eq!(machine.arbiter.rest(millis(60)), millis(0));
        machine.memory.untracked = 45 * GIB;
        machine.pass(60);
        assert_eq!(machine.arbiter.rest(millis(60)), millis(10));
    });
}

#[test]
fn threads_caches_are_emptied_for_one_pass_a_second_if_they_matter_under_pressure() {
    for (untracked, cached, matter) in [(95, 2, true), (95, 1, false), (50, 2, false)] {
        with_machine(100 * MIB, |machine| {
            machine.memory.untracked = untracked * MIB;
            heapledger_tests::sim::CACHED_BYTES.set(cached * MIB);
            let emptied = [0, 10, 999, 1000].map(|millis| {
                machine.pass(millis);
                machine.memory.is_emptying_thread_caches
            });
            assert_eq!(emptied, [matter, false, false, matter]);
        });
    }
}
