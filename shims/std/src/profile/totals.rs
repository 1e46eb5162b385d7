//! All that each stack has allocated, freed or not. Nobody ever waits for this table.
//!
//! An entry is given to one stack for good, so its stack is written once and is then only read.

use std::alloc::Layout;
use std::cell::UnsafeCell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use heapledger_core::Pages;
use portable_atomic::AtomicU64;

use super::stack::CallStack;
use crate::os;

const ENTRIES: usize = 4096;
/// How many entries a stack looks at, before it counts as one that has none.
const PROBES: usize = 32;

/// These are Relaxed, since they publish nothing.
struct Counts {
    bytes: AtomicU64,
    blocks: AtomicU64,
}

struct Entry {
    /// The stack's hash, or 0 while the entry is free. Whoever sets it writes the stack.
    hash: AtomicU64,
    /// Which of the stacks is this entry's.
    index: AtomicUsize,
    is_written: AtomicBool,
    counts: Counts,
}

/// All zero bits are an empty table, so only the pages that get used become resident.
pub struct Totals {
    entries: [Entry; ENTRIES],
    without_entry: Counts,
    /// How many of the stacks have been given out. They are used in order, to touch few pages.
    taken: AtomicUsize,
    stacks: [UnsafeCell<CallStack>; ENTRIES],
}

// SAFETY: a stack is written by one thread, and is read only after `is_written`. The rest is atomic.
unsafe impl Sync for Totals {}

impl Totals {
    /// A new table that lasts as long as the process, if there is memory for it.
    pub fn map() -> Option<&'static Self> {
        // SAFETY: the pages are null, or zeroed and never unmapped.
        unsafe { os::Pages::map(Layout::new::<Self>()).cast::<Self>().as_ref() }
    }

    pub fn reset(&self) {
        for counts in self.entries.iter().map(|it| &it.counts).chain([&self.without_entry]) {
            counts.bytes.store(0, Relaxed);
            counts.blocks.store(0, Relaxed);
        }
    }

    pub fn add(&self, stack: &CallStack, bytes: usize, blocks: usize) {
        let counts: &Counts = self.entry_of(stack).map_or(&self.without_entry, |it| &it.counts);
        counts.bytes.fetch_add(bytes as u64, Relaxed);
        counts.blocks.fetch_add(blocks as u64, Relaxed);
    }

    fn entry_of(&self, stack: &CallStack) -> Option<&Entry> {
        let hash: u64 = BuildHasherDefault::<DefaultHasher>::new().hash_one(stack).max(1);
        let probes =
            (0..PROBES).map(|step| &self.entries[(hash as usize % ENTRIES + step) % ENTRIES]);
        for entry in probes {
            match entry.hash.compare_exchange(0, hash, Relaxed, Relaxed) {
                Ok(_) => {
                    let index: usize = self.taken.fetch_add(1, Relaxed);
                    // SAFETY: no other thread has this index, and no reader has heard of it.
                    unsafe { *self.stacks[index].get() = *stack };
                    entry.index.store(index, Relaxed);
                    // Release: partner of the Acquire in `all`, which must see the whole stack.
                    entry.is_written.store(true, Release);
                }
                Err(other) if other != hash => continue,
                Err(_) => {}
            }
            return Some(entry);
        }
        None
    }

    /// The bytes and blocks of each stack, and those of the stacks that there was no room for.
    pub fn all(&self) -> impl Iterator<Item = (Option<&CallStack>, u64, u64)> {
        // Acquire: partner of the Release in `entry_of`.
        let written = self.entries.iter().filter(|entry| entry.is_written.load(Acquire));
        // SAFETY: the stack has been written, and never is again.
        let stack = |entry: &Entry| unsafe { &*self.stacks[entry.index.load(Relaxed)].get() };
        let all = written.map(move |entry| (Some(stack(entry)), &entry.counts));
        all.chain([(None, &self.without_entry)])
            .map(|(stack, counts)| (stack, counts.bytes.load(Relaxed), counts.blocks.load(Relaxed)))
            .filter(|(_, bytes, _)| *bytes > 0)
    }
}
