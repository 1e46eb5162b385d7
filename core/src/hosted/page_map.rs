//! A sparse table with an entry for each 4 KiB of address space.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::Pages;
use crate::OwnerStore;
use crate::ledger::base::hint::opaque;
use crate::ledger::base::sync::{
    Acquire, AtomicIndex, AtomicPtr, AtomicU32, AtomicUsize, Empty, Relaxed, Release, impl_empty,
};
use crate::ledger::form::ROOT;
use crate::ledger::seam::LargeOwners;

const PAGE_BITS: u32 = 12;
/// What one entry covers, whatever the size of the system's pages.
pub const PAGE: usize = 1 << PAGE_BITS;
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

const LEAF_ENTRIES: usize = 1 << LEAF_BITS;

#[repr(C)]
struct Leaf<E> {
    entries: [E; LEAF_ENTRIES],
    /// Not 0 for each page of `entries` that has been written, and so takes memory.
    is_written: [AtomicIndex; (LEAF_ENTRIES * size_of::<u64>()).div_ceil(PAGE)],
}
impl_empty!([E: Empty] Leaf<E> { entries, is_written });

type Directory<E> = [AtomicPtr<Leaf<E>>; LEAVES];

/// The directories of higher addresses, by the bits between [`ADDRESS_BITS`] and the top byte.
type HighDirectories<E> = [AtomicPtr<Directory<E>>; if cfg!(loom) { 2 } else { 256 }];

/// A two-level array that is mapped as it is needed. Only the pages that are written take memory.
/// An entry `E` is an atomic of at most 8 bytes, which starts as 0.
pub struct PageMap<E: Empty, M: Pages> {
    directory: AtomicPtr<Directory<E>>,
    high: AtomicPtr<HighDirectories<E>>,
    written_pages: AtomicUsize,
    pages: PhantomData<fn() -> M>,
}
impl_empty!([E: Empty, M: Pages] PageMap<E, M> { directory, high, written_pages, pages });

impl<E: Empty, M: Pages> PageMap<E, M> {
    /// How many entries a page of a leaf holds.
    const PAGE_ENTRIES: usize = PAGE / size_of::<E>();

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
    fn high_directory(&self, address: usize, create: bool) -> Option<&AtomicPtr<Directory<E>>> {
        match ((address & ADDRESS_MASK) >> (PAGE_BITS + LEAF_BITS)) / LEAVES {
            0 => Some(&self.directory),
            // SAFETY: the array holds atomics, for which zero bits are null.
            high => unsafe { Self::array(&self.high, create) }?.get(high),
        }
    }

    /// The leaf of an address, and the index of its entry there.
    #[inline(always)]
    fn leaf(&self, address: usize, create: bool) -> Option<(&Leaf<E>, usize)> {
        let page: usize = address >> PAGE_BITS;
        let (directory, leaf): (&AtomicPtr<Directory<E>>, usize) = match page >> LEAF_BITS {
            leaf @ ..LEAVES => (&self.directory, leaf),
            leaf => (self.high_directory(address, create)?, leaf % LEAVES),
        };
        // SAFETY: both arrays hold atomics, for which zero bits are valid.
        let leaf = unsafe { Self::array(Self::array(directory, create)?.get(leaf)?, create)? };
        Some((leaf, page % LEAF_ENTRIES))
    }

    /// The entry of an address, if its leaf is mapped. It may be written only if it has been before.
    #[inline(always)]
    pub fn get(&self, address: usize) -> Option<&E> {
        self.leaf(address, false).and_then(|(leaf, index)| leaf.entries.get(index))
    }

    /// [`get`](Self::get) with no call, which finds nothing for an address above 2⁴⁸.
    #[inline(always)]
    pub fn get_low(&self, address: usize) -> Option<&E> {
        // Hiding the index spares the comparison a wide constant.
        let leaf: usize = opaque(address >> (PAGE_BITS + LEAF_BITS));
        if leaf >= LEAVES {
            return None;
        }
        // SAFETY: both arrays hold atomics, for which zero bits are valid.
        let leaf = unsafe { Self::array(&Self::array(&self.directory, false)?[leaf], false)? };
        leaf.entries.get((address >> PAGE_BITS) % LEAF_ENTRIES)
    }

    /// # Safety
    /// An earlier call has found the entry, and happens before this one. The address is below 2⁴⁸.
    #[inline(always)]
    pub unsafe fn get_unchecked(&self, address: usize) -> &E {
        // SAFETY: both arrays are mapped, and that earlier call has acquired them.
        unsafe {
            let directory: &Directory<E> = &*self.directory.load(Relaxed);
            let leaf: &AtomicPtr<Leaf<E>> =
                directory.get_unchecked(address >> (PAGE_BITS + LEAF_BITS));
            let leaf: &Leaf<E> = leaf.load(Relaxed).as_ref().unwrap_unchecked();
            &leaf.entries[(address >> PAGE_BITS) % LEAF_ENTRIES]
        }
    }

    /// The entry of an address, to be written, unless there is no memory for it. If the table takes
    /// more memory for that, this calls `grown`.
    #[inline]
    pub fn get_or_map(&self, address: usize, grown: impl FnOnce()) -> Option<&E> {
        let (leaf, index): (&Leaf<E>, usize) = self.leaf(address, true)?;
        let is_written: &AtomicIndex = leaf.is_written.get(index / Self::PAGE_ENTRIES)?;
        if is_written.load(Relaxed) == 0 && is_written.swap(1, Relaxed) == 0 {
            self.written_pages.fetch_add(1, Relaxed);
            grown();
        }
        leaf.entries.get(index)
    }

    /// Has `clear` put the entries of these addresses back to 0, and gives back each page of the
    /// table that holds no others.
    ///
    /// # Safety
    /// Nothing else uses those entries meanwhile.
    pub unsafe fn discard(&self, addresses: Range<usize>, clear: impl Fn(&E)) {
        let (mut page, end): (usize, usize) = (addresses.start / PAGE, addresses.end / PAGE);
        while page < end {
            let count: usize = (Self::PAGE_ENTRIES - page % Self::PAGE_ENTRIES).min(end - page);
            if let Some((leaf, index)) = self.leaf(page * PAGE, false)
                && let is_written = &leaf.is_written[index / Self::PAGE_ENTRIES]
                && is_written.load(Relaxed) != 0
            {
                let entries: &[E] = &leaf.entries[index..index + count];
                entries.iter().for_each(&clear);
                if count == Self::PAGE_ENTRIES {
                    is_written.store(0, Relaxed);
                    self.written_pages.fetch_sub(1, Relaxed);
                    // SAFETY: the entries are atomics in a leaf, which nothing uses meanwhile.
                    unsafe { M::discard(entries.as_ptr().cast_mut().cast(), PAGE) };
                }
            }
            page += count;
        }
    }

    /// The memory that the table takes.
    pub fn written_bytes(&self) -> usize {
        self.written_pages.load(Relaxed) * PAGE
    }
}

/// The owners of large blocks. Two blocks of at least a page never start in the same page, so only a
/// block's holder uses its entry. Whatever hands the block to another thread orders the accesses.
impl<M: Pages> OwnerStore for PageMap<AtomicU32, M> {
    const KEEPS_ALL_BITS: bool = true;

    #[inline]
    unsafe fn set_owner(&self, block: *mut u8, _: Layout, owner: u32) -> bool {
        self.get_or_map(block.addr(), || ()).map(|entry| entry.store(owner, Relaxed)).is_some()
    }

    #[inline]
    unsafe fn owner(&self, block: *mut u8, _: Layout) -> u32 {
        self.get(block.addr()).map_or(ROOT, |entry| entry.load(Relaxed))
    }
}

impl<M: Pages> LargeOwners for PageMap<AtomicU32, M> {
    const LEAST_BLOCK: usize = PAGE;

    fn mapped_bytes(&self) -> usize {
        self.written_bytes()
    }
}

impl<E: Empty, M: Pages> Drop for PageMap<E, M> {
    fn drop(&mut self) {
        let high: *mut HighDirectories<E> = self.high.load(Relaxed);
        // SAFETY: each array came from `install`, and no borrow of the map is left.
        unsafe {
            for directory in high.as_ref().into_iter().flatten().chain([&self.directory]) {
                let directory: *mut Directory<E> = directory.load(Relaxed);
                for leaf in directory.as_ref().into_iter().flatten() {
                    Self::unmap(leaf.load(Relaxed));
                }
                Self::unmap(directory);
            }
            Self::unmap(high);
        }
    }
}
