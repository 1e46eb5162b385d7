//! The three layouts that a ledger comes in. The third, for a process, is in `hosted`.

use core::marker::PhantomData;

use crate::features::{Absent, Optional, Present};
use crate::hooks::Hooks;
use crate::ledger::base::array::{Array, Zeroed};
use crate::ledger::base::sync::Empty;
use crate::ledger::direct::{self, Direct};
use crate::ledger::form::{MAX_IDS, State};
use crate::ledger::leased::{self, Cpu, Leased, Tables};
use crate::ledger::port::Platform;
use crate::ledger::seam::Shape;

/// Where a ledger keeps its tables: [`Fixed`], [`Batched`] or `Growing`.
pub trait Storage: Shape {
    /// The port's [`Hooks`].
    type Hooks: Hooks;

    /// A feature's field that only a [`FullStorage`] has room for.
    #[doc(hidden)]
    type Spare<T: State>: Optional<T>;
}

/// A storage that has room for every feature's settings: [`Batched`] or `Growing`.
pub trait FullStorage: Storage {}

/// The width of a tag that can name any of a fixed table's trackers, dropped ones included.
const fn tag_bytes<O: OwnerRoom>(trackers: usize) -> usize {
    let ids: usize = match O::IDS {
        Some(ids) => ids,
        None => trackers,
    };
    assert!(ids >= trackers, "`Owners` counts the trackers too, so it cannot be fewer");
    assert!(ids <= MAX_IDS as usize, "a ledger has fewer than 2^31 owners");
    match ids {
        ..=0x100 => 1,
        0x101..=0x1_0000 => 2,
        _ => 4,
    }
}

/// A parameter of [`Fixed`] or [`Batched`]: room for `IDS` owners of blocks in all, live trackers
/// among them.
///
/// Without it, a dropped tracker keeps its slot until its last block is freed. With it, such a
/// tracker gives its slot to a new one, and keeps a record of 24 bytes (16 on a 32-bit target).
pub struct Owners<const IDS: usize>(());

/// [`Owners`], or `()` for none.
pub trait OwnerRoom: 'static {
    const IDS: Option<usize>;
    /// An array with an item for each owner, or with `N` items if there is no such room.
    type PerOwner<T: Empty + Sync, const N: usize>: Array<T>;
}

impl OwnerRoom for () {
    const IDS: Option<usize> = None;
    type PerOwner<T: Empty + Sync, const N: usize> = [T; N];
}

impl<const IDS: usize> OwnerRoom for Owners<IDS> {
    const IDS: Option<usize> = Some(IDS);
    type PerOwner<T: Empty + Sync, const N: usize> = [T; IDS];
}

/// Storage for firmware: room for `TRACKERS` trackers, the root among them, and at most 65,536.
/// `O` can add room for dropped [`Owners`], and `H` the port's [`Hooks`].
///
/// There are no leases, so every charge goes straight to the tree and no figure lags.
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
pub struct Fixed<const TRACKERS: usize, O = (), H = ()>(PhantomData<(O, H)>);

impl<const TRACKERS: usize, O: OwnerRoom, H: Hooks> Shape for Fixed<TRACKERS, O, H> {
    type Form<P: Platform, D: State> = Direct<P, D, O::PerOwner<direct::Record, 0>, TRACKERS>;
    const TAG_BYTES: usize = {
        assert!(TRACKERS <= 1 << 16, "`Fixed` storage has at most 65,536 trackers");
        tag_bytes::<O>(TRACKERS)
    };
    type LargeOwners = ();
}

impl<const TRACKERS: usize, O: OwnerRoom, H: Hooks> Storage for Fixed<TRACKERS, O, H> {
    type Hooks = H;
    type Spare<T: State> = Absent;
}

/// Storage for a kernel: room for `TRACKERS` trackers, the root among them, `CONTEXTS` contexts with a
/// table of leases, and CPU ids below `CPUS`. Further contexts and CPUs work, but defer less or nothing.
/// `O` can add room for dropped [`Owners`], and `H` the port's [`Hooks`].
pub struct Batched<const TRACKERS: usize, const CONTEXTS: usize, const CPUS: usize, O = (), H = ()>(
    PhantomData<(O, H)>,
);

/// A kernel's table of leases is small, since ending all of its leases masks interrupts.
const KERNEL_SLOTS: usize = leased::FIRST_SLOTS as usize;

impl<const TRACKERS: usize, const CONTEXTS: usize, const CPUS: usize, O: OwnerRoom, H: Hooks> Tables
    for Batched<TRACKERS, CONTEXTS, CPUS, O, H>
{
    const GROWS: bool = false;
    const SLOTS: usize = KERNEL_SLOTS;
    type Nodes<I: Zeroed> = [I; TRACKERS];
    type Records = O::PerOwner<leased::Record, TRACKERS>;
    type Contexts<I: Zeroed> = [I; CONTEXTS];
    type Cpus = [Cpu; CPUS];
    type PerSlot<I: Empty + Send + Sync> = [I; KERNEL_SLOTS];
}

impl<const TRACKERS: usize, const CONTEXTS: usize, const CPUS: usize, O: OwnerRoom, H: Hooks> Shape
    for Batched<TRACKERS, CONTEXTS, CPUS, O, H>
{
    type Form<P: Platform, D: State> = Leased<P, D, Self>;
    const TAG_BYTES: usize = tag_bytes::<O>(TRACKERS);
    type LargeOwners = ();
}

impl<const TRACKERS: usize, const CONTEXTS: usize, const CPUS: usize, O: OwnerRoom, H: Hooks>
    Storage for Batched<TRACKERS, CONTEXTS, CPUS, O, H>
{
    type Hooks = H;
    type Spare<T: State> = Present<T>;
}

impl<const TRACKERS: usize, const CONTEXTS: usize, const CPUS: usize, O: OwnerRoom, H: Hooks>
    FullStorage for Batched<TRACKERS, CONTEXTS, CPUS, O, H>
{
}
