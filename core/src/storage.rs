//! The three layouts that a ledger comes in.

use core::marker::PhantomData;

use crate::alloc::PageOwners;
use crate::batch::{Batch, BatchTables, Batching, Cpu, NoTallyTables, TallyTable};
use crate::charging::Direct;
use crate::platform::{Pages, Platform};
use crate::tracker::Sealed;
use crate::tree::{Chunks, Full, Lean, MAX_IDS, NoRecords, Node, Record, Records, Tables};

/// The width of a tag that can name any of a fixed table's trackers, dropped ones included.
const fn tag_bytes<O: OwnerRoom>(trackers: usize) -> usize {
    let ids = match O::IDS {
        Some(ids) => ids,
        None => trackers,
    };
    assert!(ids >= trackers, "`Owners` counts the trackers too, so it cannot be fewer");
    assert!(ids <= MAX_IDS, "a ledger has at most 2^24 trackers");
    match ids {
        ..=0x100 => 1,
        0x101..=0x1_0000 => 2,
        _ => 4,
    }
}

/// The last parameter of [`Fixed`] or [`Batched`]: room for `IDS` owners of blocks in all, live
/// trackers among them.
///
/// Without it, a dropped tracker keeps its slot until its last block is freed. With it, such a
/// tracker gives its slot to a new one, and keeps a record of 16 bytes (12 on a 32-bit target).
pub struct Owners<const IDS: usize>(());

/// [`Owners`], or `()` for none.
pub trait OwnerRoom: 'static {
    const IDS: Option<usize>;
    type Records: Records;
}

impl OwnerRoom for () {
    const IDS: Option<usize> = None;
    type Records = NoRecords;
}

impl<const IDS: usize> OwnerRoom for Owners<IDS> {
    const IDS: Option<usize> = Some(IDS);
    type Records = [Record; IDS];
}

/// Storage for firmware: room for `TRACKERS` trackers, the root among them, and at most 65,536.
/// `O` can add room for dropped [`Owners`].
///
/// There are no batches, so every charge goes straight to the tree and no figure lags.
///
/// ```compile_fail,E0080
/// # use heapledger_core::{Context, Fixed, Ledger, Platform};
/// # struct Port;
/// # unsafe impl Platform for Port {
/// #     const NEW: Self = Port;
/// #     fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R { f(None) }
/// #     fn cpu_id(&self) -> Option<usize> { None }
/// # }
/// static TOO_MANY: Ledger<Port, Fixed<70_000>> = Ledger::new();
/// ```
pub struct Fixed<const TRACKERS: usize, O = ()>(PhantomData<O>);

impl<const TRACKERS: usize, O: OwnerRoom> Tables for Fixed<TRACKERS, O> {
    type Extras = Lean;
    type Nodes = [Node<Self>; TRACKERS];
    type Records = O::Records;
}

impl<const TRACKERS: usize, O: OwnerRoom> Sealed for Fixed<TRACKERS, O> {
    const TAG_BYTES: usize = {
        assert!(TRACKERS <= 1 << 16, "`Fixed` storage has at most 65,536 trackers");
        tag_bytes::<O>(TRACKERS)
    };
    type Charging<P: Platform> = Direct<P, Self>;
    type OwnerMap = ();
}

/// Storage for a kernel: room for `TRACKERS` trackers, the root among them, `BATCHES` contexts
/// with a batch, and CPU ids below `CPUS`. Further contexts and CPUs work, but defer less or nothing.
/// `O` can add room for dropped [`Owners`].
pub struct Batched<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize, O = ()>(
    PhantomData<O>,
);

impl<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize, O: OwnerRoom> Tables
    for Batched<TRACKERS, BATCHES, CPUS, O>
{
    type Extras = Full;
    type Nodes = [Node<Self>; TRACKERS];
    type Records = O::Records;
}

impl<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize, O: OwnerRoom> BatchTables
    for Batched<TRACKERS, BATCHES, CPUS, O>
{
    type Batches = [Batch; BATCHES];
    type Cpus = [Cpu; CPUS];
    type TallyTables = NoTallyTables;
}

impl<const TRACKERS: usize, const BATCHES: usize, const CPUS: usize, O: OwnerRoom> Sealed
    for Batched<TRACKERS, BATCHES, CPUS, O>
{
    const TAG_BYTES: usize = tag_bytes::<O>(TRACKERS);
    type Charging<P: Platform> = Batching<P, Self>;
    type OwnerMap = ();
}

/// Storage for a process: tables that grow with memory from `M`, up to 2^24 trackers, counting the
/// dropped ones that own blocks. Those shrink to records of 16 bytes.
///
/// Blocks of 4 KiB and more carry no tag, and have their owners in a table by address.
pub struct Growing<M>(PhantomData<M>);

/// How many trackers a growing ledger has before it maps memory.
const INLINE: usize = if cfg!(loom) { 1 } else { 16 };

impl<M: Pages + 'static> Tables for Growing<M> {
    type Extras = Full;
    type Nodes = Chunks<Node<Self>, M, INLINE>;
    type Records = Chunks<Record, M, INLINE>;
}

impl<M: Pages + 'static> BatchTables for Growing<M> {
    type Batches = Chunks<Batch, M, 0>;
    type Cpus = Chunks<Cpu, M, 0>;
    type TallyTables = Chunks<TallyTable, M, 0>;
}

impl<M: Pages + 'static> Sealed for Growing<M> {
    const TAG_BYTES: usize = tag_bytes::<()>(MAX_IDS);
    type Charging<P: Platform> = Batching<P, Self>;
    type OwnerMap = PageOwners<M>;
}
