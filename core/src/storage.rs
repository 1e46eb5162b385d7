//! The three layouts that a ledger comes in.

use core::marker::PhantomData;

use crate::alloc::PageOwners;
use crate::batch::{Batch, Budget, Cpu, Tables, Watch};
use crate::platform::Pages;
use crate::scope::Sealed;
use crate::tree::{Absent, Chunks, Full, Lean, MAX_SLOTS, Node};

/// The width of a tag that can name any of `slots` slots.
const fn tag_bytes(slots: usize) -> usize {
    assert!(slots <= MAX_SLOTS, "a ledger has at most 2^24 slots");
    match slots {
        ..=0x100 => 1,
        0x101..=0x1_0000 => 2,
        _ => 4,
    }
}

/// Storage for firmware: room for `TRACKERS` trackers, the root among them, and nothing else.
///
/// There are no batches, so every charge goes straight to the tree and no figure lags.
pub struct Fixed<const TRACKERS: usize>(());

impl<const TRACKERS: usize> Tables for Fixed<TRACKERS> {
    type Extras = Lean;
    type Nodes = [Node<Lean>; TRACKERS];
    type Batches = Absent<Batch>;
    type Cpus = Absent<Cpu>;
    type Budget = Absent<Budget>;
    type Watch = Absent<Watch>;
}

impl<const TRACKERS: usize> Sealed for Fixed<TRACKERS> {
    const TAG_BYTES: usize = tag_bytes(TRACKERS);
    type Owners = ();
}

/// Storage for a kernel: room for `TRACKERS` trackers, the root among them, `BATCHES` contexts
/// with a batch, and CPU ids below `CPUS`. Further contexts and CPUs work, but defer less or nothing.
pub struct Batched<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize>(());

impl<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize> Tables
    for Batched<TRACKERS, BATCHES, CPUS>
{
    type Extras = Full;
    type Nodes = [Node<Full>; TRACKERS];
    type Batches = [Batch; BATCHES];
    type Cpus = [Cpu; CPUS];
    type Budget = [Budget; 1];
    type Watch = [Watch; 1];
}

impl<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize> Sealed
    for Batched<TRACKERS, BATCHES, CPUS>
{
    const TAG_BYTES: usize = tag_bytes(TRACKERS);
    type Owners = ();
}

/// Storage for a process: tables that grow with memory from `M`, up to 2^24 trackers.
///
/// Blocks of 4 KiB and more carry no tag, and have their owners in a table by address.
pub struct Growing<M>(PhantomData<M>);

impl<M: Pages + 'static> Tables for Growing<M> {
    type Extras = Full;
    type Nodes = Chunks<Node<Full>, M, { if cfg!(loom) { 1 } else { 16 } }>;
    type Batches = Chunks<Batch, M, 0>;
    type Cpus = Chunks<Cpu, M, 0>;
    type Budget = [Budget; 1];
    type Watch = [Watch; 1];
}

impl<M: Pages + 'static> Sealed for Growing<M> {
    const TAG_BYTES: usize = tag_bytes(MAX_SLOTS);
    type Owners = PageOwners<M>;
}
