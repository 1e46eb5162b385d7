//! A growable array of plain data.

use core::alloc::Layout;
use core::mem::MaybeUninit;
use core::ops::{Deref, DerefMut};
use core::ptr::{self, NonNull};
use core::{fmt, slice};

use bytemuck::Pod;

use super::source::{Source, layout_of, take_step};
use crate::{Allocator, Backend, Error, KIB, Platform, Storage, Tracker};

/// Each step of growth is a charge, and a column would pass the smaller ones at once.
const FIRST_BLOCK: usize = 4 * KIB;
/// The widest vector load.
const VECTOR: usize = 64;

/// An array of plain data that is neither initialised in advance nor destroyed. It is a slice
/// through [`Deref`]. Its block, padding included, is resized to the next power of two, from
/// 4 KiB. For a smaller one, call [`try_reserve_exact`](Self::try_reserve_exact).
///
/// The first element is aligned to `ALIGN` bytes, or as `T` is if that is more. With `PADDED`,
/// there are 64 bytes of zeros before it and 63 bytes after the last, so that a loop of vector
/// loads needs no special case at either end. See [`padded_bytes`](Self::padded_bytes).
///
/// ```
/// use allocator_api2::alloc::Global;
/// use heapledger_core::collections::{PodArray, Untracked};
///
/// let mut column: PodArray<u32, _, 64, true> = PodArray::new_in(Untracked(Global));
/// column.try_extend_from_slice(&[1, 2])?;
/// column.try_push(3)?;
/// assert_eq!(column[..], [1, 2, 3]);
/// assert_eq!(column.padded_bytes().len(), 64 + 3 * 4 + 63);
/// # Ok::<(), heapledger_core::Error>(())
/// ```
///
/// An element must have a size, and `ALIGN` must be a power of two:
///
/// ```compile_fail,E0080
/// # use allocator_api2::alloc::Global;
/// # use heapledger_core::collections::{PodArray, Untracked};
/// let column: PodArray<u32, _, 48> = PodArray::new_in(Untracked(Global));
/// ```
pub struct PodArray<T: Pod, A: Source, const ALIGN: usize = 1, const PADDED: bool = false> {
    /// `LEFT` bytes into the block, or dangling without one. The first `len` are initialised.
    elements: NonNull<T>,
    len: usize,
    capacity: usize,
    /// A size class of the source, or 0 without a block.
    block_size: usize,
    source: A,
}

// SAFETY: the array owns its elements.
unsafe impl<T: Pod + Send, A: Source + Send, const ALIGN: usize, const PADDED: bool> Send
    for PodArray<T, A, ALIGN, PADDED>
{
}

// SAFETY: a shared array only reads.
unsafe impl<T: Pod + Sync, A: Source + Sync, const ALIGN: usize, const PADDED: bool> Sync
    for PodArray<T, A, ALIGN, PADDED>
{
}

impl<T: Pod, A: Source, const ALIGN: usize, const PADDED: bool> PodArray<T, A, ALIGN, PADDED> {
    const ALIGNMENT: usize = {
        assert!(ALIGN.is_power_of_two(), "the alignment must be a power of two");
        assert!(size_of::<T>() > 0, "an element must have a size");
        if ALIGN > align_of::<T>() { ALIGN } else { align_of::<T>() }
    };
    const LEFT: usize = if PADDED { VECTOR.next_multiple_of(Self::ALIGNMENT) } else { 0 };
    const RIGHT: usize = if PADDED { VECTOR - 1 } else { 0 };
    const DANGLING: NonNull<T> =
        NonNull::new(ptr::without_provenance_mut(Self::ALIGNMENT)).unwrap();

    /// An empty array, which has allocated nothing.
    pub const fn new_in(source: A) -> Self {
        Self { elements: Self::DANGLING, len: 0, capacity: 0, block_size: 0, source }
    }

    /// How many elements fit without growing.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// The size of the block, which is what the array counts as.
    pub fn allocated_bytes(&self) -> usize {
        self.block_size
    }

    /// Makes room for `additional` more elements, and usually for more, so that growth is rare.
    ///
    /// # Errors
    /// The source's, if not even the room that was asked for can be had.
    #[inline]
    pub fn try_reserve(&mut self, additional: usize) -> Result<(), Error> {
        if additional > self.capacity - self.len { self.grow(additional) } else { Ok(()) }
    }

    /// Makes room for `additional` more elements, in the smallest size class that has it.
    ///
    /// # Errors
    /// As for [`try_reserve`](Self::try_reserve).
    pub fn try_reserve_exact(&mut self, additional: usize) -> Result<(), Error> {
        if additional <= self.capacity - self.len {
            return Ok(());
        }
        self.reallocate(self.layout_with(additional)?, 0)
    }

    /// Appends an element.
    ///
    /// # Errors
    /// As for [`try_reserve`](Self::try_reserve).
    #[inline]
    pub fn try_push(&mut self, value: T) -> Result<(), Error> {
        let len = self.len;
        if len == self.capacity {
            self.grow(1)?;
        }
        // SAFETY: there is room for one more.
        unsafe { self.elements.add(len).write(value) };
        self.len = len + 1;
        Ok(())
    }

    /// Appends all of `values`, or none.
    ///
    /// # Errors
    /// As for [`try_reserve`](Self::try_reserve).
    #[inline]
    pub fn try_extend_from_slice(&mut self, values: &[T]) -> Result<(), Error> {
        self.try_reserve(values.len())?;
        // SAFETY: there is room for the values, which cannot be this array's own.
        unsafe {
            let end = self.elements.add(self.len).as_ptr();
            end.copy_from_nonoverlapping(values.as_ptr(), values.len());
        }
        self.len += values.len();
        Ok(())
    }

    /// Sets the length, and fills any new elements with `value`.
    ///
    /// # Errors
    /// As for [`try_reserve`](Self::try_reserve).
    pub fn try_resize(&mut self, len: usize, value: T) -> Result<(), Error> {
        let additional = len.saturating_sub(self.len);
        self.try_reserve(additional)?;
        self.spare_capacity_mut()[..additional].fill(MaybeUninit::new(value));
        self.len = len;
        Ok(())
    }

    /// Removes the last element.
    #[inline]
    pub fn pop(&mut self) -> Option<T> {
        let last = *self.last()?;
        self.len -= 1;
        Some(last)
    }

    /// Keeps at most the first `len` elements, and all of the capacity.
    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Gives back the capacity that is not in use. No limit refuses this.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], if the backend must move the block and cannot.
    pub fn try_shrink_to_fit(&mut self) -> Result<(), Error> {
        if self.len > 0 {
            return self.reallocate(self.layout_with(0)?, 0);
        }
        *self = Self::new_in(self.source.clone());
        Ok(())
    }

    /// The room after the last element, to be filled before [`set_len`](Self::set_len).
    #[inline]
    pub fn spare_capacity_mut(&mut self) -> &mut [MaybeUninit<T>] {
        // SAFETY: the block has room for `capacity` elements.
        unsafe {
            let end = self.elements.add(self.len).cast().as_ptr();
            slice::from_raw_parts_mut(end, self.capacity - self.len)
        }
    }

    /// Sets the length without writing anything.
    ///
    /// # Safety
    /// `len` is at most the capacity, and the first `len` elements have been written.
    #[inline]
    pub unsafe fn set_len(&mut self, len: usize) {
        self.len = len;
    }

    /// The first element. Unless the capacity is 0, the pointer reaches the padding too. What
    /// follows the last element may be uninitialised.
    #[inline]
    pub fn as_ptr(&self) -> *const T {
        self.elements.as_ptr()
    }

    /// The layout of a block with room for just `additional` more elements.
    fn layout_with(&self, additional: usize) -> Result<Layout, Error> {
        let bytes = self.len.checked_add(additional).and_then(|n| n.checked_mul(size_of::<T>()));
        let padded = bytes.and_then(|bytes| bytes.checked_add(Self::LEFT + Self::RIGHT));
        layout_of(padded, Self::ALIGNMENT)
    }

    fn block(&self) -> Option<(NonNull<u8>, Layout)> {
        // SAFETY: `reallocate` set both fields from a block and its layout.
        (self.block_size > 0).then(|| unsafe {
            let layout = Layout::from_size_align_unchecked(self.block_size, Self::ALIGNMENT);
            (self.elements.cast().sub(Self::LEFT), layout)
        })
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, additional: usize) -> Result<(), Error> {
        let least = self.layout_with(additional)?;
        self.reallocate(least, least.size().next_power_of_two().max(FIRST_BLOCK))
    }

    /// `least` came from [`Self::layout_with`], and has room for at least one element.
    fn reallocate(&mut self, least: Layout, usual: usize) -> Result<(), Error> {
        let (source, old) = (&self.source, self.block());
        let (block, layout) = take_step(source, least, usual, |step| match old {
            // SAFETY: the block is live, and is replaced below if this succeeds.
            Some((block, layout)) => unsafe { source.resize(block, layout, step) },
            None => source.obtain(step),
        })?;
        // SAFETY: the block is no smaller than `least`, which includes the padding.
        unsafe {
            block.write_bytes(0, Self::LEFT);
            self.elements = block.add(Self::LEFT).cast();
        }
        self.block_size = layout.size();
        self.capacity = (layout.size() - Self::LEFT - Self::RIGHT) / size_of::<T>();
        Ok(())
    }
}

impl<T: Pod, A: Source, const ALIGN: usize> PodArray<T, A, ALIGN, true> {
    /// 64 zeros, the bytes of the elements, and 63 zeros.
    ///
    /// A push leaves what follows it alone, so this writes the last zeros, and needs `&mut`.
    pub fn padded_bytes(&mut self) -> &[u8] {
        if self.block_size == 0 {
            return &[0; 2 * VECTOR - 1];
        }
        let (first, len) = (self.elements.cast::<u8>(), self.len * size_of::<T>());
        // SAFETY: the block has both paddings, `reallocate` zeroed the left one, and every byte
        // of a `Pod` is initialised.
        unsafe {
            first.add(len).write_bytes(0, Self::RIGHT);
            slice::from_raw_parts(first.sub(VECTOR).as_ptr(), VECTOR + len + Self::RIGHT)
        }
    }
}

impl<'l, T: Pod, B: Backend, P: Platform, S: Storage, const ALIGN: usize, const PADDED: bool>
    PodArray<T, Allocator<'l, B, P, S>, ALIGN, PADDED>
{
    /// Charges the block, and its growth from now on, to `tracker` instead.
    ///
    /// # Errors
    /// As for [`Charge::move_to`](crate::Charge::move_to). Nothing has moved.
    pub fn move_to(&mut self, tracker: &Tracker<'l, P, S>) -> Result<(), Error> {
        self.source.hand_over((self.block_size, (self.block_size > 0).into()), tracker)
    }
}

impl<T: Pod, A: Source, const ALIGN: usize, const PADDED: bool> Deref
    for PodArray<T, A, ALIGN, PADDED>
{
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the first `len` elements are initialised.
        unsafe { slice::from_raw_parts(self.elements.as_ptr(), self.len) }
    }
}

impl<T: Pod, A: Source, const ALIGN: usize, const PADDED: bool> DerefMut
    for PodArray<T, A, ALIGN, PADDED>
{
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: the first `len` elements are initialised.
        unsafe { slice::from_raw_parts_mut(self.elements.as_ptr(), self.len) }
    }
}

impl<T: Pod, A: Source, const ALIGN: usize, const PADDED: bool> Drop
    for PodArray<T, A, ALIGN, PADDED>
{
    fn drop(&mut self) {
        if let Some((block, layout)) = self.block() {
            // SAFETY: the block is live, and has this layout.
            unsafe { self.source.release(block, layout) }
        }
    }
}

impl<T: Pod + fmt::Debug, A: Source, const ALIGN: usize, const PADDED: bool> fmt::Debug
    for PodArray<T, A, ALIGN, PADDED>
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
