//! Blocks on disk, which the port's [`OverflowHeap`] has served.
//!
//! Such a block is charged to nobody. It has the size class that it would have in memory, and an
//! owner tag that is no tracker's id. So no fast path takes its free, and none has to look for it.

use core::alloc::Layout;
use core::ptr::{self, NonNull};

use super::Tracked;
use super::blocks::Blocks;
use crate::platform::{Backend, OverflowHeap, Platform};
use crate::sync::Relaxed;
use crate::tracker::{Ledger, OwnerMap, Storage};
use crate::tree::{MAX_DEPTH, MAX_IDS, Refusal, reported};

/// The owner tag of a block on disk. The block holds a handle on the tracker `id`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct DiskTag {
    /// The tracker in whose scope the block was asked for.
    pub id: u32,
    /// The depth of the tracker on its path that had no room.
    pub full_depth: u32,
}

impl DiskTag {
    /// The top 4 bits of the tag. The depth takes the next 4, and the id the rest.
    const KIND: u32 = 0b0101;

    fn pack(self) -> u32 {
        const { assert!(MAX_DEPTH < 1 << 4 && MAX_IDS <= 1 << 24) };
        Self::KIND << 28 | self.full_depth << 24 | self.id
    }

    #[inline(always)]
    fn unpack(tag: u32) -> Option<Self> {
        (tag >> 28 == Self::KIND)
            .then_some(Self { id: tag & 0xff_ffff, full_depth: tag >> 24 & 0xf })
    }
}

/// What a block on disk counts as. It has no header of the backend's.
fn bytes(class: Layout) -> isize {
    class.size() as isize
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// The tag and the heap of a block with this `owner`, if it is on disk.
    #[inline(always)]
    fn on_disk(&self, owner: u32) -> Option<(DiskTag, &dyn OverflowHeap)> {
        Some((DiskTag::unpack(owner)?, self.platform().overflow_heap()?))
    }

    /// Frees a block if it is on disk, and returns whether it was.
    ///
    /// # Safety
    /// `block` is a live block of this class and owner.
    #[inline(always)]
    pub(super) unsafe fn free_if_on_disk(&self, block: *mut u8, class: Layout, owner: u32) -> bool {
        // SAFETY: only a block of the overflow heap has such a tag, and no block is null.
        DiskTag::unpack(owner).is_some()
            && unsafe { self.free_on_disk(NonNull::new_unchecked(block), class, owner) }
    }

    /// # Safety
    /// As for [`Self::free_if_on_disk`].
    #[cold]
    #[inline(never)]
    unsafe fn free_on_disk(&self, block: NonNull<u8>, class: Layout, owner: u32) -> bool {
        let Some((tag, heap)) = self.on_disk(owner) else { return false };
        // SAFETY: the contracts are the same.
        unsafe { heap.free(block, class) };
        self.count_on_disk(tag, -bytes(class));
        self.release(tag.id);
        true
    }

    fn count_on_disk(&self, tag: DiskTag, bytes: isize) {
        self.tree().count_on_disk(tag.id, tag.full_depth, bytes);
    }

    /// Has the next checkpoint fail, of the work whose refused request has just gone to disk.
    pub(super) fn mark_overflowed(&self, tag: DiskTag, refusal: Refusal) {
        let [work, full] = [tag.id, refusal.id].map(|id| self.tree().node_of(id).interception());
        if let Some((work, full)) = work.zip(full) {
            // The usage lags, and another thread may have freed the excess, so this is the least.
            let least: usize = reported(refusal.used).saturating_add(reported(refusal.requested));
            let used: usize = self.tree().node_of(refusal.id).usage_with(0);
            full.wanted.store(used.saturating_add(full.excess()).max(least), Relaxed);
            work.mark(tag.full_depth);
        }
    }
}

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    /// Whether this allocator could tell a block on disk when it is freed.
    #[inline(always)]
    pub(super) fn can_overflow(&self) -> bool {
        TAGGED && !B::KEEPS_OWNERS && S::TAG_BYTES == size_of::<u32>() && !self.is_unsized
    }

    /// A new block on disk. The caller has a handle on the tag's tracker.
    pub(super) fn allocate_on_disk(
        &self,
        tag: DiskTag,
        class: Layout,
        zeroed: bool,
    ) -> Option<NonNull<u8>> {
        let heap: &dyn OverflowHeap = self.ledger.platform().overflow_heap()?;
        let block: NonNull<u8> = heap.allocate(class, zeroed)?;
        // SAFETY: the block is new, and has this class.
        unsafe {
            if !Self::is_mapped(class) {
                self.set_tag(block.as_ptr(), class, tag.pack());
            } else if !self.ledger.owner_map.set(block.as_ptr().expose_provenance(), tag.pack()) {
                heap.free(block, class);
                return None;
            }
        }
        self.ledger.retain(tag.id);
        self.ledger.count_on_disk(tag, bytes(class));
        Some(block)
    }

    /// Copies a block to `moved`, which has room for `len` bytes, and frees it.
    ///
    /// # Safety
    /// `block` is a live block of this allocator and class, and `moved` is another.
    pub(super) unsafe fn move_block(
        &self,
        block: *mut u8,
        class: Layout,
        moved: *mut u8,
        len: usize,
    ) {
        // SAFETY: both blocks have this many bytes, and the new one's tag lies beyond them.
        unsafe {
            ptr::copy_nonoverlapping(block, moved, len.min(class.size()));
            self.free_block(block, class);
        }
    }

    /// Resizes a block if it is on disk, or else returns `None`.
    ///
    /// # Safety
    /// As for [`Self::refused_growth`].
    #[inline(always)]
    pub(super) unsafe fn resize_if_on_disk(
        &self,
        requested: usize,
        block: *mut u8,
        classes: (Layout, Layout),
    ) -> Option<*mut u8> {
        // SAFETY: the block is live, and has the old class.
        unsafe {
            let (tag, heap) = self.ledger.on_disk(self.owner(block, classes.0))?;
            Some(self.resize_on_disk(requested, NonNull::new_unchecked(block), classes, tag, heap))
        }
    }

    /// Growth is a request for the whole block, which comes back to memory if that has room. A
    /// shrink is never refused, and stays with its owner if the disk has room (promise 2).
    ///
    /// # Safety
    /// As for [`Self::refused_growth`], with a block of `heap` that has this tag.
    #[cold]
    #[inline(never)]
    unsafe fn resize_on_disk(
        &self,
        requested: usize,
        block: NonNull<u8>,
        (old, new): (Layout, Layout),
        tag: DiskTag,
        heap: &dyn OverflowHeap,
    ) -> *mut u8 {
        // SAFETY: the block stays as it was until one of these succeeds, which ends the request.
        unsafe {
            let move_to = |moved: &NonNull<u8>| {
                self.move_block(block.as_ptr(), old, moved.as_ptr(), requested)
            };
            let in_memory = || {
                let moved: *mut u8 = self.allocate_block(requested, new, false)?;
                NonNull::new(moved).inspect(move_to);
                Ok(moved)
            };
            let on_disk = |new_tag: DiskTag| {
                // Only an entry in the owner map can stay as it is.
                let keeps_tag: bool =
                    new_tag == tag && Self::is_mapped(old) && Self::is_mapped(new);
                if keeps_tag && heap.resize_in_place(block, old, new.size()) {
                    self.ledger.count_on_disk(tag, bytes(new) - bytes(old));
                    return Some(block);
                }
                self.allocate_on_disk(new_tag, new, false).inspect(move_to)
            };
            if new.size() > old.size() {
                return in_memory()
                    .unwrap_or_else(|refusal| self.remedy(refusal, &in_memory, &on_disk));
            }
            let _deferred = self.ledger.defer_kills();
            let shrink = || on_disk(tag).map_or_else(in_memory, |shrunk| Ok(shrunk.as_ptr()));
            self.ledger.forcing(shrink).unwrap_or(ptr::null_mut())
        }
    }
}
