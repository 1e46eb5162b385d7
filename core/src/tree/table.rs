//! Tables whose items never move: plain arrays, and one that grows.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ptr::{self, NonNull};

use crate::platform::Pages;
use crate::sync::{Acquire, AtomicPtr, Empty, Relaxed, Release, empty, impl_empty};

/// Items that are read without a lock, and that live as long as the table.
pub trait Table: Empty + Sync {
    type Item;
    /// Whether the table can ever hold an item.
    const EXISTS: bool;
    const GROWS: bool;

    fn len(&self) -> usize;

    fn get(&self, index: usize) -> Option<&Self::Item>;

    /// Makes the table longer than `len`, if it can be.
    fn grow(&self, _len: usize) -> bool {
        false
    }

    /// The cheapest way back to an item that stays valid if the table moves.
    fn key(&self, index: usize) -> Option<NonNull<()>>;

    /// # Safety
    /// `key` came from this table.
    unsafe fn by_key(&self, key: NonNull<()>) -> Option<&Self::Item>;
}

/// A table that has its first item from the start.
pub trait Rooted: Table {
    fn root(&self) -> &Self::Item;
}

impl<T: Empty + Sync, const N: usize> Rooted for [T; N] {
    #[inline]
    fn root(&self) -> &T {
        const { assert!(N > 0, "a ledger needs a slot for its root") };
        &self[0]
    }
}

impl<T: Empty + Sync, M: Pages, const INLINE: usize> Rooted for Chunks<T, M, INLINE> {
    #[inline]
    fn root(&self) -> &T {
        self.inline.root()
    }
}

/// No table. Unlike an empty array, it does not ask for its items' alignment.
pub struct Absent<T>(PhantomData<T>);
impl_empty!([T] Absent<T> = Self(PhantomData));

impl<T: Sync> Table for Absent<T> {
    type Item = T;
    const EXISTS: bool = false;
    const GROWS: bool = false;

    fn len(&self) -> usize {
        0
    }

    fn get(&self, _: usize) -> Option<&T> {
        None
    }

    fn key(&self, _: usize) -> Option<NonNull<()>> {
        None
    }

    #[inline]
    unsafe fn by_key(&self, _: NonNull<()>) -> Option<&T> {
        None
    }
}

impl<T: Empty + Sync, const N: usize> Table for [T; N] {
    type Item = T;
    const EXISTS: bool = N > 0;
    const GROWS: bool = false;

    #[inline]
    fn len(&self) -> usize {
        N
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&T> {
        self.as_slice().get(index)
    }

    /// One more than the item's offset.
    fn key(&self, index: usize) -> Option<NonNull<()>> {
        Table::get(self, index)?;
        NonNull::new(ptr::without_provenance_mut(index * size_of::<T>() + 1))
    }

    #[inline]
    unsafe fn by_key(&self, key: NonNull<()>) -> Option<&T> {
        // SAFETY: the key is one more than the offset of one of the items.
        unsafe {
            let item = self.as_ptr().byte_add(key.addr().get() - 1);
            core::hint::assert_unchecked(!item.is_null());
            Some(&*item)
        }
    }
}

const FIRST_CHUNK: usize = 16;
const CHUNKS: usize = 21;

/// A table that grows by chunks, each twice the last. Its first `INLINE` items need no memory.
pub struct Chunks<T, M: Pages, const INLINE: usize> {
    inline: [T; INLINE],
    /// Filled from the front, and never changed after that.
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
        // Acquire: partner of the Release in `grow`, after which the items are initialised.
        NonNull::new(self.chunks.as_slice().get(chunk)?.load(Acquire))
    }

    fn layout(chunk: usize) -> Option<Layout> {
        Layout::array::<T>(FIRST_CHUNK << chunk).ok()
    }
}

impl<T: Empty + Sync, M: Pages, const INLINE: usize> Table for Chunks<T, M, INLINE> {
    type Item = T;
    const EXISTS: bool = true;
    const GROWS: bool = true;

    fn len(&self) -> usize {
        let chunks = (0..CHUNKS).take_while(|chunk| self.chunk(*chunk).is_some()).count();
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

    fn grow(&self, len: usize) -> bool {
        let (chunk, _) = Self::locate(len);
        let (Some(place), Some(layout)) = (self.chunks.as_slice().get(chunk), Self::layout(chunk))
        else {
            return false;
        };
        let items = M::map(layout).cast::<T>();
        if !items.is_null() {
            for offset in 0..FIRST_CHUNK << chunk {
                // SAFETY: the memory is ours, and has room for this many items.
                unsafe { items.add(offset).write(empty!()) };
            }
            // Release: partner of the Acquire in `chunk`.
            if place.compare_exchange(ptr::null_mut(), items, Release, Relaxed).is_err() {
                // SAFETY: another thread grew the table first, so nothing has seen this memory.
                unsafe { M::unmap(items.cast(), layout) };
            }
        }
        self.chunk(chunk).is_some()
    }

    /// The item's address.
    fn key(&self, index: usize) -> Option<NonNull<()>> {
        const { assert!(INLINE == 0, "inline items move with the table") };
        self.get(index).map(|item| NonNull::from(item).cast())
    }

    #[inline]
    unsafe fn by_key(&self, key: NonNull<()>) -> Option<&T> {
        // SAFETY: the key is the address of an item in a chunk.
        Some(unsafe { key.cast().as_ref() })
    }
}

impl<T, M: Pages, const INLINE: usize> Drop for Chunks<T, M, INLINE> {
    fn drop(&mut self) {
        for chunk in 0..CHUNKS {
            if let (Some(items), Some(layout)) = (self.chunk(chunk), Self::layout(chunk)) {
                // SAFETY: `grow` mapped it with this layout, and no borrow of the table is left.
                unsafe { M::unmap(items.as_ptr().cast(), layout) };
            }
        }
    }
}
