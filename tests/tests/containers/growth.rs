//! How each container grows, and what it does near a limit.

use std::alloc::{Layout, System};
use std::hash::{BuildHasherDefault, DefaultHasher, RandomState};

use heapledger::collections::{Arena, BlockPool, Growth, PartitionedTable, PodArray, Untracked};
use heapledger::{Allocator, Error, KIB, MIB, Tracked, Tracker};

use crate::refusal;

static HEAP: Tracked = Tracked::system();

fn query(limit: usize) -> (Tracker, Allocator) {
    let query = heapledger::root().child("query").limit(limit).build().unwrap();
    let source = HEAP.strict_allocator(&query);
    (query, source)
}

fn bytes(size: usize) -> Layout {
    Layout::array::<u8>(size).unwrap()
}

/// Repeats `step`, and returns the first `count` amounts by which it changed the usage.
fn steps(query: &Tracker, count: usize, mut step: impl FnMut()) -> Vec<usize> {
    let change = || {
        let before = query.used_exact();
        step();
        query.used_exact() - before
    };
    std::iter::repeat_with(change).filter(|&change| change > 0).take(count).collect()
}

#[test]
fn chunks_double_from_4_kib_to_128_mib_and_then_grow_linearly() {
    let (query, source) = query(usize::MAX);
    let mut arena = Arena::new_in(source);
    let chunks = steps(&query, 18, || _ = arena.try_alloc_layout(bytes(4000)).unwrap());
    let doubling = (0..16).map(|power| (4 * KIB) << power);
    assert_eq!(chunks, doubling.chain([128 * MIB; 2]).collect::<Vec<_>>());

    let oversized = || _ = arena.try_alloc_layout(bytes(130 * MIB)).unwrap();
    assert_eq!(steps(&query, 1, oversized), [256 * MIB]);
    arena.try_alloc_layout(bytes(127 * MIB)).unwrap();

    arena.reset();
    arena.try_alloc_layout(bytes(255 * MIB)).unwrap();
    assert_eq!(query.used_exact(), 256 * MIB, "the largest chunk is kept, and is empty");
    drop(arena);
    assert_eq!(query.used_exact(), 0);
}

#[test]
fn an_arena_fills_its_limit_in_few_steps() {
    let (query, source) = query(100 * KIB);
    let arena = Arena::new_in(source);
    let values = (0u64..).map_while(|value| arena.try_alloc(value).ok()).count();
    assert!(values * 8 > 99 * KIB && query.peak() <= 100 * KIB, "{values}");
    assert!(query.refusals() < 20, "{}", query.refusals());
}

#[test]
fn an_array_doubles_with_its_padding_and_is_charged_only_the_difference() {
    let (query, source) = query(32 * KIB);
    let mut array: PodArray<u64, _, 64, true> = PodArray::new_in(source);
    assert_eq!(steps(&query, 4, || array.try_push(7).unwrap()), [4096, 4096, 8192, 16384]);
    assert_eq!((array.capacity(), query.refusals()), ((32 * KIB - 64 - 63) / 8, 0));
    // SAFETY: the array has a block, so its left padding can be read.
    assert_eq!(unsafe { array.as_ptr().sub(1).read() }, 0);
}

#[test]
fn an_array_is_refused_only_when_the_next_element_does_not_fit() {
    let (query, source) = query(1_000_000);
    let mut array: PodArray<u64, _> = PodArray::new_in(source);
    while array.try_push(7).is_ok() {}
    assert_eq!((array.len(), query.peak()), (125_000, 1_000_000));
    assert!(query.refusals() < 25, "{}", query.refusals());
    assert_eq!(refusal(array.try_push(7)), ("root/query".into(), 8));
}

#[test]
fn an_array_uses_the_whole_of_its_size_class() {
    static JEMALLOC: Tracked<heapledger::Jemalloc> = Tracked::new(heapledger::Jemalloc);
    let (query, _) = query(MIB);
    let mut array: PodArray<u8, _> = PodArray::new_in(JEMALLOC.strict_allocator(&query));
    array.try_reserve_exact(5000).unwrap();
    assert_eq!((array.capacity(), query.used_exact()), (5120, 5120));
}

type Table = PartitionedTable<u64, u64, Allocator, BuildHasherDefault<DefaultHasher>>;

fn table(source: Allocator, growth: Growth) -> Table {
    Table::with_hasher_in(BuildHasherDefault::new(), source).with_growth(growth)
}

/// Inserts keys until one is refused.
fn fill(table: &mut Table, keys: std::ops::Range<u64>) -> usize {
    keys.map_while(|key| table.try_insert(key, 1).ok()).count()
}

/// What a table counts as when each partition has this many buckets, less a few bytes each.
fn with_buckets(buckets: usize) -> std::ops::RangeInclusive<usize> {
    16 * buckets * 17..=16 * (buckets * 17 + 16)
}

#[test]
fn partitions_grow_one_at_a_time_by_their_schedule() {
    // 700 keys to a partition fill between half and 7/8 of 1,024 buckets.
    for (growth, buckets) in [(Growth::Doubling, 1024), (Growth::Quadrupling, 4096)] {
        let (query, source) = query(usize::MAX);
        let mut table = table(source, growth);
        fill(&mut table, 0..16 * 700);
        let used = query.used_exact();
        assert!(with_buckets(buckets).contains(&used), "{growth:?} took {used}");
        assert!(query.peak() <= used + used / 31);
    }
}

#[test]
fn a_table_that_cannot_quadruple_fills_up_and_then_doubles() {
    let (query, source) = query(*with_buckets(1024).end() + 60 * KIB);
    let mut table = table(source, Growth::Quadrupling);
    assert!(fill(&mut table, 0..u64::MAX) > 16 * 800);
    assert!(query.used_exact() > *with_buckets(1024).end());
    assert!(query.refusals() < 40, "{}", query.refusals());
}

#[test]
fn a_presized_table_does_not_grow_and_a_refused_one_keeps_its_size() {
    for keys in [1, 100, 16 * 850, 100_000] {
        let (query, source) = query(8 * MIB);
        let mut table = table(source, Growth::Doubling);
        table.try_reserve(keys).unwrap();
        let presized = query.used_exact();
        assert_eq!(fill(&mut table, 0..keys as u64), keys);
        assert_eq!(refusal(table.try_reserve(1_000_000)).0, "root/query");
        assert_eq!((table.len(), query.used_exact()), (keys, presized));
    }
}

#[test]
fn a_merge_needs_no_room_for_shared_keys_and_can_be_resumed() {
    let (query, source) = query(usize::MAX);
    let mut total = table(source, Growth::Doubling);
    let (mut same, mut others) = (total.empty_like(), total.empty_like());
    fill(&mut total, 0..10_000);
    fill(&mut same, 0..10_000);
    fill(&mut others, 10_000..20_000);
    let mut merge = |other: &mut Table| {
        std::thread::scope(|scope| {
            let parts = total.merges(other).map(|part| scope.spawn(|| part.run(|a, b| *a += b)));
            parts.collect::<Vec<_>>().into_iter().filter_map(|t| t.join().unwrap().err()).count()
        })
    };
    query.set_limit(Some(0));
    assert_eq!((merge(&mut same), same.allocated_bytes()), (0, 0));
    assert_eq!((merge(&mut others), others.len()), (16, 10_000));
    query.set_limit(None);
    assert_eq!((merge(&mut others), others.len()), (0, 0));
    assert!((0..20_000).all(|key| total.get(&key) == Some(&(2 - key / 10_000))));
}

#[test]
#[should_panic(expected = "different hashers")]
fn tables_that_hash_differently_are_not_merged() {
    let new = || PartitionedTable::<u8, u8, _, _>::with_hasher_in(RandomState::new(), query(0).1);
    new().merges(&mut new()).for_each(drop);
}

#[test]
fn sizes_that_overflow_are_errors() {
    let (query, source) = query(MIB);
    let mut array: PodArray<u64, _, 1, true> = PodArray::new_in(source.clone());
    for huge in [usize::MAX, usize::MAX / 8, isize::MAX as usize / 8] {
        assert_eq!(array.try_reserve(huge), Err(Error::TooLarge));
        assert_eq!(array.try_resize(huge, 0), Err(Error::TooLarge));
        for growth in [Growth::Doubling, Growth::Quadrupling] {
            assert!(table(source.clone(), growth).try_reserve(huge).is_err());
        }
        assert_eq!(BlockPool::try_new_in(8, huge, source.clone()).err(), Some(Error::TooLarge));
    }
    let arena = Arena::new_in(source);
    assert_eq!(arena.try_alloc_layout(bytes(isize::MAX as usize)), Err(Error::TooLarge));
    assert_eq!(arena.try_alloc(()), Ok(&mut ()));
    assert_eq!(arena.try_alloc_slice::<u128>(&[]).unwrap().as_ptr().addr() % 16, 0);
    assert_eq!(query.peak(), 0);
}

#[test]
fn any_other_allocator_serves_too() {
    let mut array: PodArray<u32, _, 4096> = PodArray::new_in(Untracked(System));
    (0..5000).try_for_each(|value| array.try_push(value)).unwrap();
    array.try_shrink_to_fit().unwrap();
    assert!(matches!(array.try_reserve(isize::MAX as usize / 8), Err(Error::OutOfMemory { .. })));
    assert!(array.iter().copied().eq(0..5000) && array.capacity() == 5000);
}
