//! Owners by page, for a heap that cuts its blocks from slabs.
//!
//! A tag would move every request that fills its class into the next class. But the blocks that start
//! in one page have one class and often one owner, so one [`Entry`] for each 4 KiB can hold both.
//! From its second owner on, a page has an array of owners. No step needs a lock:
//!
//! - **P1.** Only the holder of a block uses its slot in the array. Whatever hands the block to
//!   another thread orders those accesses.
//! - **P2.** A page becomes mixed by one compare-and-swap, which publishes an array that is filled
//!   with the page's owner. A thread that saw that owner and so wrote nothing is right either way.
//! - **P3.** While a block is live, its page keeps its class, and keeps its array if it has one.
//! - **P4.** A new block that does not fit the entry proves that all earlier blocks of the page are
//!   dead. So the thread that replaces the entry frees the old array at once.
//!
//! `loom-tests/tests/owners_by_page.rs` has a model of each race.

mod entry;

use core::alloc::Layout;
use core::hint::assert_unchecked;
use core::ops::Range;
use core::ptr;

use self::entry::Entry;
pub use self::entry::LARGEST;
use super::page_map::{PAGE, PageMap};
use super::{KnowsSizes, Pages};
use crate::ledger::alloc::owners::UNCOUNTED;
use crate::ledger::base::hint::unlikely;
use crate::ledger::base::sync::{
    Acquire, AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Relaxed, Release, empty,
};
use crate::ledger::form::{NOBODY, ROOT};
use crate::{Backend, OwnerStore};

/// A backend whose owners can be kept [by page](OwnersByPage).
///
/// # Safety
/// - All live blocks that start in one aligned 4 KiB have one size class, which is a multiple of 8.
///   They are aligned to 8 bytes, and lie a multiple of that class apart.
/// - Its blocks and arrays have addresses below 2⁴⁸.
/// - The methods for arrays keep the contracts of [`Backend::allocate`] and [`Backend::free`], and no
///   method here unwinds or uses the ledger.
pub unsafe trait Slabs: Backend {
    /// Memory for the table.
    type Pages: Pages;

    /// Memory for one page's array of owners, or null. The layout is small.
    fn allocate_array(&self, layout: Layout) -> *mut u8;

    /// Frees an array.
    ///
    /// # Safety
    /// `array` came from [`allocate_array`](Self::allocate_array) with this layout.
    unsafe fn free_array(&self, array: *mut u8, layout: Layout);

    /// Hears that the table has grown to this many bytes for a block of the running thread's. The
    /// table shrinks only if the backend arranges for [`OwnersByPage::forget`] to be called.
    fn table_has_grown(&self, bytes: usize) {
        let _ = bytes;
    }
}

/// A backend that keeps each block's class and owner under the page where the block starts. Blocks
/// need no tag, and a free does not touch its block.
///
/// The table takes 8 bytes for each 4 KiB of heap. A page that has had two owners takes 4 more bytes
/// for each block. Only [`forget`](Self::forget) frees those arrays, and dropping this does not.
pub struct OwnersByPage<B: Slabs> {
    table: PageMap<AtomicU64, B::Pages>,
    array_bytes: AtomicUsize,
    /// Set once the table has had no memory for the entry of a resized block. Relaxed: whatever hands
    /// that block to another thread also publishes this.
    has_gaps: AtomicBool,
    backend: B,
}

/// Acquire: partner of the exchange in [`OwnersByPage::replace`], after which an array is filled.
#[inline(always)]
fn load(place: &AtomicU64) -> Entry {
    Entry(place.load(Acquire))
}

/// # Safety
/// `block` is live and has this class, and `entry` is that of its page.
#[inline(always)]
unsafe fn owner_in(entry: Entry, block: *mut u8, class: usize) -> u32 {
    // SAFETY: the array is live by P3.
    if entry.is_mixed() { unsafe { entry.slot(block, class) }.load(Relaxed) } else { entry.owner() }
}

/// Stores the owner if the entry need not change for that, and returns whether it did.
///
/// # Safety
/// As for [`owner_in`], and the caller holds the block.
#[inline(always)]
unsafe fn set_owner_in(entry: Entry, block: *mut u8, class: usize, owner: u32) -> bool {
    entry.is_all_of(owner)
        || entry.is_mixed() && {
            // SAFETY: the array is live by P3.
            let slot: &AtomicU32 = unsafe { entry.slot(block, class) };
            // Other threads read the slot's cache line, so the slot is written only to change it.
            if slot.load(Relaxed) != owner {
                slot.store(owner, Relaxed);
            }
            true
        }
}

impl<B: Slabs> OwnersByPage<B> {
    /// Keeps the owners of the blocks of `backend`.
    #[cfg(not(loom))]
    pub const fn new(backend: B) -> Self {
        Self { table: empty!(), array_bytes: empty!(), has_gaps: empty!(), backend }
    }

    /// Keeps the owners of the blocks of `backend`.
    #[cfg(loom)]
    pub fn new(backend: B) -> Self {
        Self { table: empty!(), array_bytes: empty!(), has_gaps: empty!(), backend }
    }

    /// The backend.
    pub const fn backend(&self) -> &B {
        &self.backend
    }

    /// The memory that the table and its arrays take.
    pub fn overhead(&self) -> usize {
        self.table.written_bytes() + self.array_bytes.load(Relaxed)
    }

    /// The class and the owner of a block of up to 14 KiB. It is `None` for a larger block, for null,
    /// for memory that never was the backend's, and for an address inside a live block.
    ///
    /// # Safety
    /// `block` is live, or no other thread is changing the class of its page.
    #[inline(always)]
    pub unsafe fn find(&self, block: *mut u8) -> Option<(usize, u32)> {
        let entry: Entry = load(self.table.get_low(block.addr())?);
        if !entry.has_small_place_for(block) {
            unlikely();
            return None;
        }
        // SAFETY: that test has bounded the class, and the page keeps its array meanwhile.
        unsafe {
            assert_unchecked(entry.class() <= LARGEST);
            Some((entry.class(), owner_in(entry, block, entry.class())))
        }
    }

    /// False only if no live block starts at this address. A freed block above 14 KiB gives false.
    #[inline]
    pub fn may_be_live(&self, block: *mut u8) -> bool {
        self.table.get_low(block.addr()).is_some_and(|place| load(place).has_place_for(block))
            || self.has_gaps.load(Relaxed)
    }

    /// Gives back the table's memory for a part of the heap.
    ///
    /// # Safety
    /// No block is live or is allocated at these addresses during the call. Both ends are multiples
    /// of 4 KiB.
    pub unsafe fn forget(&self, addresses: Range<usize>) {
        // SAFETY: with no live block, nothing else uses these entries or their arrays.
        unsafe {
            self.table.discard(addresses, |place| {
                let entry: Entry = load(place);
                place.store(0, Relaxed);
                self.free_array(entry);
            });
        }
    }

    /// Changes an entry and frees any array of the old one, unless another thread changed it first.
    ///
    /// # Safety
    /// If `old` is mixed, no block that it describes is live.
    unsafe fn replace(&self, place: &AtomicU64, old: Entry, new: Entry) -> bool {
        // Release: partner of the Acquire in `load`.
        let is_replaced: bool = place.compare_exchange(old.0, new.0, Release, Relaxed).is_ok();
        // SAFETY: no thread has seen an array that was not published, or can still use a replaced one.
        unsafe { self.free_array(if is_replaced { old } else { new }) };
        is_replaced
    }

    /// # Safety
    /// If the entry is mixed, its array is not used again.
    unsafe fn free_array(&self, entry: Entry) {
        if entry.is_mixed() {
            self.array_bytes.fetch_sub(entry.array_layout().size(), Relaxed);
            // SAFETY: `mixed` allocated the array with this layout.
            unsafe { self.backend.free_array(entry.array().cast(), entry.array_layout()) };
        }
    }

    /// The entry with an array that is filled with its owner, if there is memory for that.
    fn mixed(&self, entry: Entry) -> Option<Entry> {
        let array: *mut AtomicU32 = self.backend.allocate_array(entry.array_layout()).cast();
        if array.is_null() {
            return None;
        }
        for index in 0..entry.places() {
            // SAFETY: the array is new, and has this many slots.
            unsafe { array.add(index).write(AtomicU32::new(entry.owner())) };
        }
        self.array_bytes.fetch_add(entry.array_layout().size(), Relaxed);
        self.backend.table_has_grown(self.overhead());
        Some(entry.with_array(array))
    }

    /// Stores an owner for which the page's entry may have to change.
    ///
    /// # Safety
    /// The caller holds the live `block`, and `place` is the entry of its page.
    #[inline(never)]
    unsafe fn change_owner(&self, place: &AtomicU64, block: *mut u8, owner: u32) -> bool {
        // SAFETY: the block is live, and only an entry that is not mixed is replaced.
        unsafe {
            loop {
                let old: Entry = load(place);
                if set_owner_in(old, block, old.class(), owner) {
                    return true;
                }
                if old.class() >= PAGE {
                    // No other block starts in the page.
                    place.store(old.with_owner(owner).0, Relaxed);
                    return true;
                } else if old.is_all_of(NOBODY) {
                    self.replace(place, old, old.with_owner(owner));
                } else if let Some(mixed) = self.mixed(old) {
                    self.replace(place, old, mixed); // P2
                } else if old.is_all_of(UNCOUNTED) || owner == UNCOUNTED {
                    // The root was never charged for uncounted neighbours, so they must not become the
                    // root's. The block is uncounted too. An uncounted block's caller frees it instead.
                    return false;
                } else if self.replace(place, old, old.with_owner(ROOT)) {
                    // The block must read as the root's, and so its neighbours do too. Their owner
                    // stays charged for them, which is the safe side of a limit.
                    return false;
                }
            }
        }
    }

    /// Notes the class of a new block. Returns false if there is no memory for the entry.
    ///
    /// # Safety
    /// The caller holds the live `block`, which has this class.
    #[inline(never)]
    unsafe fn change_class(&self, block: *mut u8, class: usize) -> bool {
        let grown = || self.backend.table_has_grown(self.overhead());
        let Some(place) = self.table.get_or_map(block.addr(), grown) else { return false };
        let old: Entry = load(place);
        if !old.describes(block, class) {
            // SAFETY: P4. If this fails, the holder of a neighbour has made the same change.
            unsafe { self.replace(place, old, Entry::new(block, class)) };
        }
        true
    }

    /// Returns a new block once its page has its class. With no memory for that, it frees the block.
    ///
    /// # Safety
    /// `block` is null, or a new block of this class.
    #[inline(always)]
    unsafe fn noted(&self, block: *mut u8, class: Layout) -> *mut u8 {
        match self.table.get_low(block.addr()) {
            Some(place) if load(place).describes(block, class.size()) => block,
            // SAFETY: the contracts are the same.
            _ => unsafe { self.noted_anew(block, class) },
        }
    }

    /// # Safety
    /// As for [`Self::noted`].
    #[inline(never)]
    unsafe fn noted_anew(&self, block: *mut u8, class: Layout) -> *mut u8 {
        // SAFETY: the block is new, and has this class.
        unsafe {
            if block.is_null() || self.change_class(block, class.size()) {
                return block;
            }
            self.backend.free(block, class);
        }
        ptr::null_mut()
    }

    /// The entry of an address, if its page has a class.
    #[inline(always)]
    fn noted_place(&self, block: *mut u8) -> Option<&AtomicU64> {
        self.table.get_low(block.addr()).filter(|place| load(place).class() != 0)
    }

    /// The entry of a live block. Only a large block that was resized may have none.
    ///
    /// # Safety
    /// `block` is a live block of this backend and class.
    #[inline(always)]
    unsafe fn place_of(&self, block: *mut u8, class: Layout) -> Option<&AtomicU64> {
        if class.size() > LARGEST {
            return self.noted_place(block);
        }
        // SAFETY: `noted` has made the entry.
        Some(unsafe { self.table.get_unchecked(block.addr()) })
    }

    /// Clears the entry of a large block that is about to be freed, so that a second free is noticed.
    #[inline(always)]
    fn clear_if_large(&self, block: *mut u8, class: Layout) {
        if class.size() > LARGEST
            && let Some(place) = self.noted_place(block)
        {
            place.store(0, Relaxed);
        }
    }
}

// SAFETY: each block is the inner backend's.
unsafe impl<B: Slabs> Backend for OwnersByPage<B> {
    const HEADER_BYTES: usize = B::HEADER_BYTES;

    #[inline(always)]
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.backend.usable_size(layout)
    }

    #[inline(always)]
    fn usable_size_inline(&self, size: usize, align: usize) -> Option<usize> {
        self.backend.usable_size_inline(size, align)
    }

    #[inline(always)]
    fn owners(&self) -> Option<&impl OwnerStore> {
        Some(self)
    }

    #[inline(always)]
    unsafe fn allocate(&self, class: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.noted(self.backend.allocate(class), class) }
    }

    #[inline]
    unsafe fn allocate_zeroed(&self, class: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.noted(self.backend.allocate_zeroed(class), class) }
    }

    #[inline(always)]
    unsafe fn free(&self, block: *mut u8, class: Layout) {
        self.clear_if_large(block, class);
        // SAFETY: the contracts are the same.
        unsafe { self.backend.free(block, class) }
    }

    #[inline]
    unsafe fn resize(&self, block: *mut u8, old: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the block is live, and a usable size makes a layout.
        unsafe {
            // A block in a slab changes class only by moving, and this way a failure can be undone.
            if old.size().min(new_size) <= LARGEST {
                return super::resize_by_moving(self, block, old, new_size);
            }
            let before: Option<(&AtomicU64, Entry)> =
                self.place_of(block, old).map(|place| (place, load(place)));
            self.clear_if_large(block, old);
            let resized: *mut u8 = self.backend.resize(block, old, new_size);
            if resized.is_null() {
                before.inspect(|(place, entry)| place.store(entry.0, Relaxed));
            } else if !self.change_class(resized, new_size) {
                self.has_gaps.store(true, Relaxed);
            }
            resized
        }
    }

    fn purge(&self) {
        self.backend.purge();
    }
}

impl<B: Slabs> OwnerStore for OwnersByPage<B> {
    const KEEPS_ALL_BITS: bool = true;

    #[inline(always)]
    unsafe fn set_owner(&self, block: *mut u8, class: Layout, owner: u32) -> bool {
        // SAFETY: the caller holds the live block.
        unsafe {
            let Some(place) = self.place_of(block, class) else { return false };
            set_owner_in(load(place), block, class.size(), owner)
                || self.change_owner(place, block, owner)
        }
    }

    #[inline(always)]
    unsafe fn set_owner_inline(&self, block: *mut u8, class: Layout, owner: u32) -> bool {
        // SAFETY: the caller holds the block, which the inner backend takes to be live.
        unsafe {
            let Some(place) = self.place_of(block, class) else { return false };
            set_owner_in(load(place), block, class.size(), owner)
        }
    }

    #[inline(always)]
    unsafe fn owner(&self, block: *mut u8, class: Layout) -> u32 {
        // SAFETY: the block is live.
        unsafe {
            self.place_of(block, class)
                .map_or(ROOT, |place| owner_in(load(place), block, class.size()))
        }
    }
}

// SAFETY: a live block's page has its class (P3).
unsafe impl<B: Slabs + KnowsSizes> KnowsSizes for OwnersByPage<B> {
    #[inline(always)]
    unsafe fn usable_size_of(&self, block: *mut u8) -> usize {
        match self.table.get_low(block.addr()).map(|place| load(place).class()) {
            Some(class @ 1..=LARGEST) => class,
            // SAFETY: the contracts are the same.
            _ => unsafe { self.backend.usable_size_of(block) },
        }
    }
}
