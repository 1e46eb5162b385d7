//! What only a process needs: tables that grow, owners by page, blocks with no size, and `fork`.

mod by_page;
mod chunks;
mod fork;
mod page_map;
#[cfg(not(loom))]
mod unsized_blocks;

use core::alloc::Layout;
use core::marker::PhantomData;

pub use by_page::{OwnersByPage, Slabs};
pub use fork::Fork;
#[cfg(not(loom))]
pub use unsized_blocks::Unsized;

use self::chunks::Chunks;
use self::page_map::PageMap;
use crate::features::Present;
use crate::ledger::base::array::Zeroed;
use crate::ledger::base::sync::{AtomicU32, Empty};
use crate::ledger::form::State;
use crate::ledger::leased::{Cpu, FIRST_SLOTS, Leased, Record, Tables};
use crate::ledger::seam::Shape;
use crate::{Backend, FullStorage, Hooks, Platform, Storage};

/// Memory for the tables of a [`Growing`] ledger, which the ledger does not count.
///
/// # Safety
/// [`map`](Self::map) must return null, or zeroed memory that fits the layout and stays valid
/// until it is unmapped. No function may unwind or reach an allocator that the ledger counts.
/// They can be called under a lock and inside `with_context`, so in a kernel they must not sleep.
pub unsafe trait Pages: 'static {
    /// Zeroed memory, or null. The size is not 0, and the alignment is at most 128.
    fn map(layout: Layout) -> *mut u8;

    /// Gives memory back.
    ///
    /// # Safety
    /// `memory` came from [`map`](Self::map) with this layout, and is not used again.
    unsafe fn unmap(memory: *mut u8, layout: Layout);

    /// May replace any of these bytes by zeros, so that the system can take their pages back.
    ///
    /// # Safety
    /// The bytes lie in memory from [`map`](Self::map), and nothing uses them meanwhile.
    unsafe fn discard(start: *mut u8, bytes: usize) {
        let _ = (start, bytes);
    }
}

/// A backend that can tell a block's size class from its address alone, as C's `free` must.
///
/// # Safety
/// The answer is the size of the layout that the block was last allocated or resized with.
pub unsafe trait KnowsSizes: Backend {
    /// The size class of a block.
    ///
    /// # Safety
    /// `block` is a live block of this backend.
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize;
}

/// [`Backend::resize`] by way of a new block.
///
/// # Safety
/// As for [`Backend::resize`].
#[inline(always)]
pub unsafe fn resize_by_moving(
    backend: &impl Backend,
    block: *mut u8,
    old: Layout,
    new_size: usize,
) -> *mut u8 {
    // SAFETY: the block is live, a usable size makes a layout, and a new block does not overlap it.
    unsafe {
        let moved: *mut u8 =
            backend.allocate(Layout::from_size_align_unchecked(new_size, old.align()));
        if !moved.is_null() {
            moved.copy_from_nonoverlapping(block, old.size().min(new_size));
            backend.free(block, old);
        }
        moved
    }
}

/// Storage for a process: tables that grow with memory from `M`. `H` can add the port's [`Hooks`].
///
/// A dropped tracker that owns blocks keeps a record of 24 bytes. Blocks of 4 KiB and more carry no
/// tag, and have their owners in a table by address.
pub struct Growing<M, H = ()>(PhantomData<(M, H)>);

/// How many trackers a growing ledger has before it maps memory.
const INLINE: usize = if cfg!(loom) { 1 } else { 16 };

/// The most leases that one thread has.
const SLOTS: usize = FIRST_SLOTS as usize * if cfg!(loom) { 1 } else { 32 };

impl<M: Pages, H: Hooks> Tables for Growing<M, H> {
    const GROWS: bool = true;
    const SLOTS: usize = SLOTS;
    type Nodes<I: Zeroed> = Chunks<I, M, INLINE>;
    type Records = Chunks<Record, M, INLINE>;
    type Contexts<I: Zeroed> = Chunks<I, M, 0>;
    type Cpus = Chunks<Cpu, M, 0>;
    type PerSlot<I: Empty + Send + Sync> = [I; SLOTS];
}

impl<M: Pages, H: Hooks> Shape for Growing<M, H> {
    type Form<P: Platform, D: State> = Leased<P, D, Self>;
    const TAG_BYTES: usize = size_of::<u32>();
    type LargeOwners = PageMap<AtomicU32, M>;
}

impl<M: Pages, H: Hooks> Storage for Growing<M, H> {
    type Hooks = H;
    type Spare<T: State> = Present<T>;
}

impl<M: Pages, H: Hooks> FullStorage for Growing<M, H> {}
