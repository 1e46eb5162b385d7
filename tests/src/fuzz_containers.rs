//! Operations on the containers, for the fuzzer and the property tests.
//!
//! A script of bytes drives a container and its counterpart in `std`. Each fallible operation is
//! first tried with no memory at all, so every allocation is refused once. Blocks come from the
//! system's allocator, where a sanitizer sees overruns.

use std::alloc::Layout;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, DefaultHasher};
use std::slice;

use heapledger_core::collections::{Arena, BlockPool, Growth, PartitionedTable, PodArray};
use heapledger_core::{Allocator, Error, Faults, Tracked};

use crate::heap::CheckedHeap;
use crate::sim::{Sim, SimGrowing, SimLedger, SimTracker, Thread};

/// Longer scripts find nothing new, and are slow since each step checks all the contents.
const LONGEST_SCRIPT: usize = 1024;

/// What a script drives.
#[derive(Clone, Copy, Debug)]
pub enum Container {
    /// [`Arena`], against a `Vec` for each value.
    Arena,
    /// [`PodArray`], against `Vec`.
    Array,
    /// [`PartitionedTable`], against `HashMap`.
    Table,
    /// [`BlockPool`], against a `Vec` for each block.
    Pool,
}

/// Runs one input of the fuzzer, and panics if a container misbehaves.
pub fn run(input: &[u8]) {
    if let [container, nth, script @ ..] = input {
        let all = [Container::Arena, Container::Array, Container::Table, Container::Pool];
        let script = &script[..script.len().min(LONGEST_SCRIPT)];
        check(all[usize::from(*container) % all.len()], script, Faults::Nth((*nth).into()));
    }
}

/// Runs a script with `faults` injected, and returns whether any of them fired.
pub fn check(container: Container, script: &[u8], faults: Faults) -> bool {
    let Some((setup, script)) = script.split_first() else { return false };
    let bit = |index: u8| setup >> index & 1 == 1;
    let ledger: SimLedger = SimLedger::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(if bit(0) { 48 } else { 1 }));
    let gates = ["left", "right"].map(|name| ledger.root().child(name).build().unwrap());
    gates.iter().for_each(|gate| gate.inject(faults));
    let holders = gates.each_ref().map(|gate| gate.child("holder").build().unwrap());
    let source = heap.strict_allocator(&holders[0]);
    let rig = &mut Rig { script: script.iter(), heap: heap.backend(), holders };
    Thread::on(&ledger, 0).run(|| match container {
        Container::Arena => arena(rig, source),
        Container::Array if bit(1) => array::<1, false>(rig, source, |_| {}),
        Container::Array if bit(2) => array::<1, true>(rig, source, check_padding),
        Container::Array => array::<256, true>(rig, source, check_padding),
        Container::Table if bit(1) => table(rig, source, Growth::Doubling),
        Container::Table => table(rig, source, Growth::Quadrupling),
        Container::Pool => pool(rig, &source),
    });
    rig.assert_holds(0);
    assert_eq!(ledger.root().used_exact(), 0);
    gates.iter().any(|gate| gate.refusals() > 0)
}

type Strict<'l> = Allocator<'l, CheckedHeap, Sim, SimGrowing>;

struct Rig<'l> {
    script: slice::Iter<'l, u8>,
    heap: &'l CheckedHeap,
    /// The container's tracker, and the one that it would move to.
    holders: [SimTracker<'l>; 2],
}

impl<'l> Rig<'l> {
    fn next_operation(&mut self) -> Option<u8> {
        self.script.next().copied()
    }

    fn byte(&mut self) -> u8 {
        self.next_operation().unwrap_or(0)
    }

    /// Usually small, and at most 8,160.
    fn size(&mut self) -> usize {
        usize::from(self.byte()) << 5 >> (self.byte() % 12)
    }

    fn assert_holds(&self, bytes: usize) {
        let used = self.holders.each_ref().map(SimTracker::used_exact);
        assert_eq!((used, self.heap.live_bytes()), ([bytes, 0], bytes));
    }

    /// Tries `operation` with no memory, and if that fails, with as much as the script says.
    fn attempt<R>(&mut self, operation: impl FnMut() -> Result<R, Error>) -> Option<R> {
        self.attempt_keeping(|holder| (holder.used_exact(), holder.peak()), operation)
    }

    /// The same, where a failure must leave these `figures` alone.
    fn attempt_keeping<R, F: PartialEq + std::fmt::Debug>(
        &mut self,
        figures: impl Fn(&SimTracker<'l>) -> F,
        mut operation: impl FnMut() -> Result<R, Error>,
    ) -> Option<R> {
        let choice = self.byte();
        let room = (choice & 6 == 0).then(|| self.size());
        let mut with = |room: Option<usize>, failing: bool| {
            let before = self.holders.each_ref().map(&figures);
            self.heap.set_failing(failing);
            for holder in &self.holders {
                holder.set_limit(room.map(|room| holder.used_exact() + room));
            }
            let result = operation().inspect_err(|error| {
                assert!(matches!(error, Error::Refused { .. }) || failing, "{error}");
                assert_eq!(self.holders.each_ref().map(&figures), before);
            });
            let within = |at: &SimTracker<'_>| at.limit().is_none_or(|max| at.used_exact() <= max);
            assert!(self.holders.iter().all(within));
            result.ok()
        };
        let starved = if choice & 1 == 0 { with(Some(0), false) } else { with(None, true) };
        starved.or_else(|| with(room, false))
    }

    fn attempt_move(&mut self, mut move_to: impl FnMut(&SimTracker<'l>) -> Result<(), Error>) {
        let heir = self.holders[1].clone();
        if self.attempt(|| move_to(&heir)).is_some() {
            self.holders.reverse();
        }
    }
}

/// Bytes that differ from their neighbours, and from those of another seed.
fn pattern(seed: u8, len: usize) -> Vec<u8> {
    (0..len).map(|index| seed.wrapping_add(index as u8)).collect()
}

fn arena<'l>(rig: &mut Rig<'l>, source: Strict<'l>) {
    let mut arena = Arena::new_in(source);
    loop {
        let mut values: Vec<(&[u8], Vec<u8>)> = Vec::new();
        let end = loop {
            let operation = rig.next_operation();
            let Some(seed @ 16..) = operation else { break operation };
            let bytes = pattern(seed, rig.size());
            let value = if seed % 2 == 0 {
                rig.attempt(|| arena.try_alloc_slice(&bytes))
            } else {
                let layout = Layout::from_size_align(bytes.len(), 1 << (rig.byte() % 15)).unwrap();
                rig.attempt(|| arena.try_alloc_layout(layout)).map(|place| {
                    assert!(place.addr().get().is_multiple_of(layout.align()));
                    // SAFETY: the place has this size, and is ours until the arena is reset.
                    unsafe {
                        place.as_ptr().copy_from(bytes.as_ptr(), bytes.len());
                        slice::from_raw_parts_mut(place.as_ptr(), bytes.len())
                    }
                })
            };
            values.extend(value.map(|value| (&*value, bytes)));
            rig.assert_holds(arena.allocated_bytes());
            // Each step may double the arena, however little it asked for.
            if arena.allocated_bytes() > 1 << 20 {
                break Some(0);
            }
        };
        assert!(values.iter().all(|(value, expected)| value == expected));
        match end {
            Some(0..8) => arena.reset(),
            Some(_) => rig.attempt_move(|heir| arena.move_to(heir)),
            None => return,
        }
        rig.assert_holds(arena.allocated_bytes());
    }
}

/// Its size divides no power of two.
type Element = [u16; 3];

fn array<'l, const ALIGN: usize, const PADDED: bool>(
    rig: &mut Rig<'l>,
    source: Strict<'l>,
    inspect: impl Fn(&mut PodArray<Element, Strict<'l>, ALIGN, PADDED>),
) {
    let (mut array, mut model) = (PodArray::new_in(source), Vec::<Element>::new());
    while let Some(operation) = rig.next_operation() {
        let (value, count) = ([operation.into(), model.len() as u16, !0], rig.size() / 8);
        let reserved = |array: &PodArray<_, _, ALIGN, PADDED>| array.capacity() - array.len();
        match operation % 12 {
            0..3 => model.extend(rig.attempt(|| array.try_push(value)).map(|()| value)),
            3 => {
                let values: Vec<Element> = (0..count).map(|at| [at as u16, 1, value[0]]).collect();
                if rig.attempt(|| array.try_extend_from_slice(&values)).is_some() {
                    model.extend(values);
                }
            }
            4 if rig.attempt(|| array.try_resize(count, value)).is_some() => {
                model.resize(count, value);
            }
            5 if rig.attempt(|| array.try_reserve(count)).is_some() => {
                assert!(reserved(&array) >= count);
            }
            6 if rig.attempt(|| array.try_reserve_exact(count)).is_some() => {
                assert!(reserved(&array) >= count);
                array.spare_capacity_mut().iter_mut().for_each(|spare| _ = spare.write(value));
                model.resize(array.capacity(), value);
                // SAFETY: every spare element was written just now.
                unsafe { array.set_len(model.len()) };
            }
            7 if rig.attempt(|| array.try_shrink_to_fit()).is_some() => {
                assert!(reserved(&array) <= 48 / size_of::<Element>());
            }
            8 => assert_eq!(array.pop(), model.pop()),
            9 => {
                array.truncate(count);
                model.truncate(count);
            }
            10 => {
                array.reverse();
                model.reverse();
            }
            11 => rig.attempt_move(|heir| array.move_to(heir)),
            _ => {}
        }
        inspect(&mut array);
        assert_eq!(array[..], model);
        assert!(array.as_ptr().addr().is_multiple_of(ALIGN));
        rig.assert_holds(array.allocated_bytes());
    }
}

fn check_padding<const ALIGN: usize>(array: &mut PodArray<Element, Strict<'_>, ALIGN, true>) {
    let mut expected = vec![0; 64];
    expected.extend(array.as_flattened().iter().flat_map(|part| part.to_ne_bytes()));
    expected.extend([0; 63]);
    assert_eq!(array.padded_bytes(), expected);
}

fn table<'l>(rig: &mut Rig<'l>, source: Strict<'l>, growth: Growth) {
    // The values are boxed so that a sanitizer sees one that is dropped twice, or never.
    type Model = HashMap<usize, Box<usize>>;
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let mut table = PartitionedTable::with_hasher_in(hasher, source).with_growth(growth);
    let mut model = Model::new();
    while let Some(operation) = rig.next_operation() {
        let (key, value) = (rig.size() / 8, Box::new(usize::from(operation)));
        let keys = key..key + usize::from(operation / 8);
        match operation % 8 {
            0 | 1 => {
                for key in keys {
                    if let Some(old) = rig.attempt(|| table.try_insert(key, value.clone())) {
                        assert_eq!(old, model.insert(key, value.clone()));
                    }
                }
            }
            2 => {
                let make = || Ok((key, value.clone()));
                let found = rig.attempt(|| table.try_get_or_insert_with(&key, make).cloned());
                found.inspect(|found| assert_eq!(found, model.entry(key).or_insert(value)));
            }
            3 => keys.for_each(|key| assert_eq!(table.remove(&key), model.remove(&key))),
            4 => _ = rig.attempt_keeping(SimTracker::used_exact, || table.try_reserve(key)),
            5 => {
                let mut other = table.empty_like();
                let mut added: Vec<usize> = keys.step_by(2).collect();
                added.retain(|&key| rig.attempt(|| other.try_insert(key, value.clone())).is_some());
                for part in 0..16 {
                    rig.attempt(|| {
                        let merge = table.merges(&mut other).nth(part).unwrap();
                        merge.run(|total, more| **total += *more)
                    });
                }
                for key in added.into_iter().filter(|key| other.get(key).is_none()) {
                    **model.entry(key).or_default() += *value;
                }
            }
            6 if operation < 32 => {
                table.clear();
                model.clear();
            }
            6 => assert_eq!(table.get_mut(&key), model.get_mut(&key)),
            _ => rig.attempt_move(|heir| table.move_to(heir)),
        }
        assert_eq!((table.len(), table.iter().count()), (model.len(), model.len()));
        assert!(model.iter().all(|(key, value)| table.get(key) == Some(value)));
        rig.assert_holds(table.allocated_bytes());
    }
}

fn pool<'l>(rig: &mut Rig<'l>, source: &Strict<'l>) {
    while let Some(shape) = rig.next_operation() {
        let (blocks, size) = (usize::from(shape % 6) + 1, rig.size());
        let made = rig.attempt(|| BlockPool::try_new_in(blocks, size, source.clone()));
        let Some(mut pool) = made else { continue };
        let mut out = Vec::new();
        while let Some(operation @ 24..) = rig.next_operation() {
            if operation % 3 == 0 && !out.is_empty() {
                out.swap_remove(usize::from(rig.byte()) % out.len());
            } else if let Some(mut block) = pool.try_take() {
                assert!(block.len() == size && block.as_ptr().addr().is_multiple_of(64));
                let (mut expected, len) = (pattern(operation, size), rig.size());
                block.copy_from_slice(&expected);
                block.truncate(len);
                expected.truncate(len);
                out.push((block, expected));
            } else {
                assert_eq!(out.len(), blocks);
            }
            assert_eq!(pool.available() + out.len(), blocks);
            assert!(out.iter().all(|(block, expected)| block[..] == expected[..]));
        }
        drop(out);
        rig.attempt_move(|heir| pool.move_to(heir));
        rig.assert_holds(pool.allocated_bytes());
        // The next pool is made by the same source.
        if rig.holders[0] != *source.tracker() {
            rig.holders.reverse();
        }
    }
}
