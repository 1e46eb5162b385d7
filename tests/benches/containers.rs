//! The containers against their usual counterparts, and whether prefaulting pays.
//!
//! `cargo bench --bench containers -- [arena] [array] [table] [prefault]`
//!
//! Both sides of a comparison take their memory from the system's allocator. Ours also charge a
//! tracker with a limit. The sides take turns, and each figure is a median.

use std::alloc::System;
use std::hint::black_box;
use std::time::Instant;

use bumpalo::Bump;
use hashbrown::HashMap;
use heapledger::collections::{Arena, Growth, PartitionedTable, PodArray, Source, Untracked};
use heapledger::{Allocator, Bytes, GIB, Tracked, Tracker};

static HEAP: Tracked = Tracked::system();

fn query() -> Tracker {
    heapledger::root().child("query").limit(8 * GIB).build().unwrap()
}

/// The median seconds of each side.
fn race<const N: usize>(rounds: usize, sides: [&dyn Fn(); N]) -> [f64; N] {
    let mut times = [const { Vec::new() }; N];
    for round in 0..rounds {
        for side in (0..N).map(|turn| (round + turn) % N) {
            let start = Instant::now();
            sides[side]();
            times[side].push(start.elapsed().as_secs_f64());
        }
    }
    times.map(|mut times| *times.select_nth_unstable_by(rounds / 2, f64::total_cmp).1)
}

/// Races two ways of doing a small and a large number of operations, from empty to dropped.
fn compare(name: &str, ours: impl Fn(usize), theirs: impl Fn(usize)) {
    for (count, rounds) in [(10_000, 2001), (10_000_000, 15)] {
        let times = race(rounds, [&|| ours(black_box(count)), &|| theirs(black_box(count))]);
        let [ours, theirs] = times.map(|seconds| seconds * 1e9 / count as f64);
        println!("{name:<28} x {count:<9} {ours:6.2} ns / {theirs:6.2} ns = {:.2}", ours / theirs);
    }
}

/// Keys of 1 to 24 bytes.
fn key(index: usize) -> &'static str {
    &black_box("abcdefghijklmnopqrstuvwx")[..index * 7 % 24 + 1]
}

fn arena(source: &Allocator) {
    compare(
        "Arena / bumpalo, u64",
        |count| {
            let arena = Arena::new_in(source.clone());
            (0..count as u64).for_each(|value| _ = black_box(arena.try_alloc(value).unwrap()));
        },
        |count| {
            let bump = Bump::new();
            (0..count as u64).for_each(|value| _ = black_box(bump.alloc(value)));
        },
    );
    compare(
        "Arena / bumpalo, str",
        |count| {
            let arena = Arena::new_in(source.clone());
            (0..count).for_each(|at| _ = black_box(arena.try_alloc_str(key(at)).unwrap()));
        },
        |count| {
            let bump = Bump::new();
            (0..count).for_each(|at| _ = black_box(bump.alloc_str(key(at))));
        },
    );
}

fn push(name: &str, source: &impl Source) {
    compare(
        name,
        |count| {
            let mut array: PodArray<u64, _> = PodArray::new_in(source.clone());
            (0..count as u64).for_each(|value| array.try_push(value).unwrap());
            black_box(&array[..]);
        },
        |count| {
            let mut vec = Vec::new();
            (0..count as u64).for_each(|value| vec.push(value));
            black_box(&vec[..]);
        },
    );
}

fn array(source: &Allocator) {
    push("PodArray / Vec, push", source);
    push("  the same with no tracker", &Untracked(System));
    compare(
        "PodArray / Vec, extend",
        |count| {
            let mut array: PodArray<u8, _> = PodArray::new_in(source.clone());
            (0..count).for_each(|at| array.try_extend_from_slice(key(at).as_bytes()).unwrap());
            black_box(&array[..]);
        },
        |count| {
            let mut vec = Vec::new();
            (0..count).for_each(|at| vec.extend_from_slice(key(at).as_bytes()));
            black_box(&vec[..]);
        },
    );
}

fn table() {
    for count in [100_000, 1_000_000, 10_000_000] {
        let keys = || (0..count).map(|key: u64| key.wrapping_mul(0x2545_f491_4f6c_dd1d));
        let trackers = [query(), query(), query()];
        let single = || {
            let mut table = HashMap::new_in(HEAP.allocator(&trackers[0]));
            keys().for_each(|key| _ = table.insert(key, key));
            black_box(&table);
        };
        let partitioned = |tracker: &Tracker, growth: Growth| {
            let source = HEAP.strict_allocator(tracker);
            let mut table = PartitionedTable::new_in(source).with_growth(growth);
            keys().for_each(|key| _ = table.try_insert(key, key).unwrap());
            black_box(&table);
        };
        let doubling = || partitioned(&trackers[1], Growth::Doubling);
        let quadrupling = || partitioned(&trackers[2], Growth::Quadrupling);
        let times =
            race(if count > 1_000_000 { 5 } else { 21 }, [&single, &doubling, &quadrupling]);
        for (side, name) in ["one hashbrown table", "Doubling", "Quadrupling"].iter().enumerate() {
            let peak = trackers[side].peak();
            println!(
                "{name:<28} x {count:<9} {:6.2} ns = {:.2}, peak {} = {:.2}",
                times[side] * 1e9 / count as f64,
                times[side] / times[0],
                Bytes(peak),
                peak as f64 / trackers[0].peak() as f64,
            );
        }
    }
}

#[cfg(target_os = "linux")]
fn prefault() {
    use heapledger::{Backend, Jemalloc, MIB, Plain, Prefault};

    fn write_part<B: Backend>(heap: &'static Tracked<B>, percent: usize) {
        let mut array: PodArray<u8, _> = PodArray::new_in(heap.strict_allocator(&query()));
        array.try_reserve_exact(64 * MIB).unwrap();
        array.try_resize(64 * MIB / 100 * percent, 1).unwrap();
        black_box(&array[..]);
    }

    fn with_and_without<B: Backend + Copy + 'static>(name: &str, backend: B) {
        let with = &*Box::leak(Box::new(Tracked::new(Prefault(backend))));
        let without = &*Box::leak(Box::new(Tracked::new(backend)));
        for percent in [100, 50, 10] {
            let sides: [&dyn Fn(); 2] =
                [&|| write_part(with, percent), &|| write_part(without, percent)];
            let [with, without] = race(21, sides).map(|seconds| seconds * 1e3);
            println!(
                "Prefault / {name:<8} 64 MiB, {percent:>3}% written {with:6.2} ms / {without:6.2} ms = {:.2}",
                with / without
            );
        }
    }

    with_and_without("System", Plain(System));
    with_and_without("Jemalloc", Jemalloc);
}

fn main() {
    let names: Vec<String> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let wanted = |name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    let source = HEAP.strict_allocator(&query());
    if wanted("arena") {
        arena(&source);
    }
    if wanted("array") {
        array(&source);
    }
    if wanted("table") {
        table();
    }
    #[cfg(target_os = "linux")]
    if wanted("prefault") {
        prefault();
    }
}
