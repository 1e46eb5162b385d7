//! The owners of large blocks, by address.
//!
//! Two blocks of at least a page never start in the same page, so `address >> 12` names an entry
//! that only the block's holder uses. Whatever hands the block to another thread orders the
//! accesses. Entries are not cleared, since each allocation writes its own.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use super::Pages;
use crate::OwnerStore;
use crate::ledger::base::sync::{
    Acquire, AtomicBool, AtomicPtr, AtomicU32, AtomicUsize, Empty, Relaxed, Release, impl_empty,
};
use crate::ledger::form::ROOT;
use crate::ledger::seam::LargeOwners;

const PAGE_BITS: u32 = 12;
/// What one directory covers. A process has addresses above 2^48 only on request, but a kernel does.
const ADDRESS_BITS: u32 = if cfg!(loom) {
    15
} else if usize::BITS < 48 {
    usize::BITS
} else {
    48
};
/// Some systems put a pointer's own tag in its top byte.
const ADDRESS_MASK: usize = (u64::MAX >> 8) as usize;
const LEAF_BITS: u32 = if cfg!(loom) { 2 } else { 18 };
const LEAVES: usize = 1 << (ADDRESS_BITS - PAGE_BITS - LEAF_BITS);

/// How many entries a page of a leaf holds.
const PAGE_ENTRIES: usize = (1 << PAGE_BITS) / size_of::<u32>();

#[repr(C)]
struct Leaf {
    owners: [AtomicU32; 1 << LEAF_BITS],
    /// Which pages of `owners` have been written, and so take memory.
    is_written: [AtomicBool; (1_usize << LEAF_BITS).div_ceil(PAGE_ENTRIES)],
}
impl_empty!([] Leaf { owners, is_written });

type Directory = [AtomicPtr<Leaf>; LEAVES];

/// The directories of higher addresses, by the bits between [`ADDRESS_BITS`] and the top byte.
type HighDirectories = [AtomicPtr<Directory>; if cfg!(loom) { 2 } else { 256 }];

/// A two-level array that is mapped as it is needed. Only the pages that are written take memory:
/// 4 bytes for each 4 KiB of address space that holds large blocks.
pub struct PageOwners<M: Pages> {
    directory: AtomicPtr<Directory>,
    high: AtomicPtr<HighDirectories>,
    /// Two threads may both count a page, which makes the figure a little high.
    written_pages: AtomicUsize,
    pages: PhantomData<fn() -> M>,
}
impl_empty!([M: Pages] PageOwners<M> { directory, high, written_pages, pages });

impl<M: Pages> PageOwners<M> {
    /// The array that `place` points to. With `create`, a missing one is mapped.
    ///
    /// # Safety
    /// Zero bits are a valid `T`, and only this function stores to `place`.
    #[inline]
    unsafe fn array<T: Empty>(place: &AtomicPtr<T>, create: bool) -> Option<&T> {
        if create && place.load(Relaxed).is_null() {
            Self::install(place);
        }
        // Acquire: partner of the Release in `install`, after which the array reads as zeros.
        // SAFETY: the pointer is null, or is to zeroed memory that lives as long as the map.
        unsafe { place.load(Acquire).as_ref() }
    }

    #[cold]
    fn install<T: Empty>(place: &AtomicPtr<T>) {
        let array = M::map(Layout::new::<T>()).cast::<T>();
        // SAFETY: the memory is ours. Zero bits are not one of loom's atomics.
        #[cfg(loom)]
        unsafe {
            array.write(T::empty())
        };
        // Release: partner of the Acquire in `array`.
        if place.compare_exchange(ptr::null_mut(), array, Release, Relaxed).is_err() {
            // SAFETY: another thread installed its own first, so nothing has seen this one.
            unsafe { Self::unmap(array) };
        }
    }

    /// # Safety
    /// `array` is null, or came from [`Self::install`] and is not used again.
    unsafe fn unmap<T>(array: *mut T) {
        if let Some(array) = NonNull::new(array) {
            // SAFETY: it was mapped with this layout.
            unsafe { M::unmap(array.as_ptr().cast(), Layout::new::<T>()) };
        }
    }

    /// The directory of an address that has a bit set above [`ADDRESS_BITS`].
    #[cold]
    fn high_directory(&self, address: usize, create: bool) -> Option<&AtomicPtr<Directory>> {
        match ((address & ADDRESS_MASK) >> (PAGE_BITS + LEAF_BITS)) / LEAVES {
            0 => Some(&self.directory),
            // SAFETY: the array holds atomics, for which zero bits are null.
            high => unsafe { Self::array(&self.high, create) }?.get(high),
        }
    }

    #[inline]
    fn entry(&self, address: usize, create: bool) -> Option<&AtomicU32> {
        let page: usize = address >> PAGE_BITS;
        let (directory, leaf): (&AtomicPtr<Directory>, usize) = match page >> LEAF_BITS {
            leaf @ ..LEAVES => (&self.directory, leaf),
            leaf => (self.high_directory(address, create)?, leaf % LEAVES),
        };
        // SAFETY: both arrays hold atomics, for which zero bits are null or the root.
        let leaf = unsafe { Self::array(Self::array(directory, create)?.get(leaf)?, create)? };
        let index = page % leaf.owners.len();
        if let Some(is_written) = leaf.is_written.get(index / PAGE_ENTRIES)
            && create
            && !is_written.load(Relaxed)
        {
            is_written.store(true, Relaxed);
            self.written_pages.fetch_add(1, Relaxed);
        }
        leaf.owners.get(index)
    }
}

impl<M: Pages> PageOwners<M> {
    /// Returns false if there is no memory for the entry, which then reads as 0.
    #[inline]
    pub fn set(&self, address: usize, owner: u32) -> bool {
        self.entry(address, true).map(|entry| entry.store(owner, Relaxed)).is_some()
    }

    #[inline]
    pub fn get(&self, address: usize) -> u32 {
        self.entry(address, false).map_or(ROOT, |entry| entry.load(Relaxed))
    }
}

impl<M: Pages> OwnerStore for PageOwners<M> {
    const KEEPS_ALL_BITS: bool = true;

    #[inline]
    unsafe fn set_owner(&self, block: *mut u8, _: Layout, owner: u32) -> bool {
        self.set(block.addr(), owner)
    }

    #[inline]
    unsafe fn owner(&self, block: *mut u8, _: Layout) -> u32 {
        self.get(block.addr())
    }
}

impl<M: Pages> LargeOwners for PageOwners<M> {
    const LEAST_BLOCK: usize = 1 << PAGE_BITS;

    fn mapped_bytes(&self) -> usize {
        self.written_pages.load(Relaxed) << PAGE_BITS
    }
}

impl<M: Pages> Drop for PageOwners<M> {
    fn drop(&mut self) {
        let high: *mut HighDirectories = self.high.load(Relaxed);
        // SAFETY: each array came from `install`, and no borrow of the map is left.
        unsafe {
            for directory in high.as_ref().into_iter().flatten().chain([&self.directory]) {
                let directory: *mut Directory = directory.load(Relaxed);
                for leaf in directory.as_ref().into_iter().flatten() {
                    Self::unmap(leaf.load(Relaxed));
                }
                Self::unmap(directory);
            }
            Self::unmap(high);
        }
    }
}
