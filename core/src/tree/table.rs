//! Tables whose items never move: plain arrays, and one that grows.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use crate::platform::Pages;
use crate::sync::{Acquire, AtomicPtr, Empty, Relaxed, Release, impl_empty};

/// Items that are read without a lock, and that live as long as the table.
pub trait Table: Empty + Sync {
    type Item;
    const GROWS: bool;

    fn len(&self) -> usize;

    fn get(&self, index: usize) -> Option<&Self::Item>;

    /// The item at `index`, after growing the table if that is needed and can be done.
    fn get_or_grow(&self, index: usize) -> Option<&Self::Item> {
        self.get(index)
    }

    /// The memory outside the table's own value that its first `count` items take.
    fn mapped_bytes(&self, _count: usize) -> usize {
        0
    }
}

/// A table that can hold items, which [`NoRecords`](super::NoRecords) cannot.
pub trait RealTable: Table {
    /// The first item. It does not compile for a table that starts with none.
    fn first(&self) -> &Self::Item;

    /// The cheapest way back to an item that stays valid if the table moves.
    fn key(&self, index: usize) -> Option<NonNull<()>>;

    /// # Safety
    /// `key` came from this table.
    unsafe fn by_key(&self, key: NonNull<()>) -> &Self::Item;
}

impl<T: Empty + Sync, const N: usize> Table for [T; N] {
    type Item = T;
    const GROWS: bool = false;

    #[inline]
    fn len(&self) -> usize {
        N
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&T> {
        self.as_slice().get(index)
    }
}

impl<T: Empty + Sync, const N: usize> RealTable for [T; N] {
    #[inline]
    fn first(&self) -> &T {
        const { assert!(N > 0, "a ledger needs a slot for its root") };
        &self[0]
    }

    /// One more than the item's offset.
    fn key(&self, index: usize) -> Option<NonNull<()>> {
        Table::get(self, index)?;
        NonNull::new(ptr::without_provenance_mut(index * size_of::<T>() + 1))
    }

    #[inline]
    unsafe fn by_key(&self, key: NonNull<()>) -> &T {
        // SAFETY: the key is one more than the offset of one of the items.
        unsafe {
            let item = self.as_ptr().byte_add(key.addr().get() - 1);
            core::hint::assert_unchecked(!item.is_null());
            &*item
        }
    }
}

/// An item that a table can grow by without writing it, so that only the pages in use take memory.
///
/// # Safety
/// All zero bits are a valid value, and equal its [`Empty`] one.
pub unsafe trait Zeroed: Empty + Sync {}

const FIRST_CHUNK: usize = 16;
const CHUNKS: usize = 21;

/// A table that grows by chunks, each twice the last. Its first `INLINE` items need no memory.
pub struct Chunks<T, M: Pages, const INLINE: usize> {
    inline: [T; INLINE],
    /// Each is null until it is mapped, and never changes after that.
    chunks: [AtomicPtr<T>; CHUNKS],
    pages: PhantomData<fn() -> M>,
}
impl_empty!([T: Empty, M: Pages, const INLINE: usize] Chunks<T, M, INLINE> {
    inline, chunks, pages
});

impl<T, M: Pages, const INLINE: usize> Chunks<T, M, INLINE> {
    /// The chunk and the offset in it of an item that is not inline.
    #[inline]
    fn locate(index: usize) -> (usize, usize) {
        let position = (index - INLINE).saturating_add(FIRST_CHUNK);
        let bit = position.ilog2();
        ((bit - FIRST_CHUNK.ilog2()) as usize, position - (1 << bit))
    }

    #[inline]
    fn chunk(&self, chunk: usize) -> Option<NonNull<T>> {
        // Acquire: partner of the Release in `map_chunk`, after which the items are initialised.
        NonNull::new(self.chunks.as_slice().get(chunk)?.load(Acquire))
    }

    fn layout(chunk: usize) -> Option<Layout> {
        Layout::array::<T>(FIRST_CHUNK << chunk).ok()
    }
}

impl<T: Zeroed, M: Pages, const INLINE: usize> Chunks<T, M, INLINE> {
    #[cold]
    fn map_chunk(&self, chunk: usize) -> Option<()> {
        let (place, layout) = (self.chunks.as_slice().get(chunk)?, Self::layout(chunk)?);
        let items = NonNull::new(M::map(layout))?.cast::<T>();
        // Zero bits are not one of loom's atomics.
        #[cfg(loom)]
        for offset in 0..FIRST_CHUNK << chunk {
            // SAFETY: the memory is ours, and has room for this many items.
            unsafe { items.add(offset).write(T::empty()) };
        }
        // Release: partner of the Acquire in `chunk`.
        if place.compare_exchange(ptr::null_mut(), items.as_ptr(), Release, Relaxed).is_err() {
            // SAFETY: another thread mapped the chunk first, so nothing has seen this memory.
            unsafe { M::unmap(items.as_ptr().cast(), layout) };
        }
        Some(())
    }
}

impl<T: Zeroed, M: Pages, const INLINE: usize> Table for Chunks<T, M, INLINE> {
    type Item = T;
    const GROWS: bool = true;

    fn len(&self) -> usize {
        let chunks = (0..CHUNKS).rfind(|chunk| self.chunk(*chunk).is_some()).map_or(0, |at| at + 1);
        INLINE + (FIRST_CHUNK << chunks) - FIRST_CHUNK
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&T> {
        self.inline.as_slice().get(index).or_else(|| {
            let (chunk, offset) = Self::locate(index);
            // SAFETY: the offset lies in the chunk, which lives as long as the table.
            Some(unsafe { self.chunk(chunk)?.add(offset).as_ref() })
        })
    }

    fn get_or_grow(&self, index: usize) -> Option<&T> {
        self.get(index)
            .or_else(|| self.map_chunk(Self::locate(index).0).and_then(|()| self.get(index)))
    }

    fn mapped_bytes(&self, count: usize) -> usize {
        count.saturating_sub(INLINE) * size_of::<T>()
    }
}

impl<T: Zeroed, M: Pages, const INLINE: usize> RealTable for Chunks<T, M, INLINE> {
    #[inline]
    fn first(&self) -> &T {
        RealTable::first(&self.inline)
    }

    /// The item's address.
    fn key(&self, index: usize) -> Option<NonNull<()>> {
        const { assert!(INLINE == 0, "inline items move with the table") };
        self.get(index).map(|item| NonNull::from(item).cast())
    }

    #[inline]
    unsafe fn by_key(&self, key: NonNull<()>) -> &T {
        // SAFETY: the key is the address of an item in a chunk.
        unsafe { key.cast().as_ref() }
    }
}

impl<T, M: Pages, const INLINE: usize> Drop for Chunks<T, M, INLINE> {
    fn drop(&mut self) {
        for chunk in 0..CHUNKS {
            if let (Some(items), Some(layout)) = (self.chunk(chunk), Self::layout(chunk)) {
                // SAFETY: it was mapped with this layout, and no borrow of the table is left.
                unsafe { M::unmap(items.as_ptr().cast(), layout) };
            }
        }
    }
}
