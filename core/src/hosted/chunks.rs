//! An array that grows in pieces, so that its items never move.

use core::alloc::Layout;
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::Pages;
use crate::ledger::base::array::{Array, Key, Zeroed};
use crate::ledger::base::sync::{Acquire, AtomicPtr, Empty, Relaxed, Release, impl_empty};

const FIRST_CHUNK: usize = if cfg!(loom) { 4 } else { 16 };
/// Enough for every index, and on a 32-bit target for as many items as fit.
const CHUNKS: usize = if cfg!(loom) {
    2
} else if usize::BITS > 32 {
    29
} else {
    26
};

/// An array that grows by chunks, each twice the last. Its first `INLINE` items need no memory.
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

impl<T: Zeroed, M: Pages, const INLINE: usize> Array<T> for Chunks<T, M, INLINE> {
    #[inline(always)]
    fn first(&self) -> &T {
        Array::first(&self.inline)
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&T> {
        Array::get(&self.inline, index).or_else(|| {
            let (chunk, offset) = Self::locate(index as usize);
            // SAFETY: the offset lies in the chunk, which lives as long as the array.
            Some(unsafe { self.chunk(chunk)?.add(offset).as_ref() })
        })
    }

    #[inline]
    fn get_or_grow(&self, index: u32) -> Option<&T> {
        let grown =
            || self.map_chunk(Self::locate(index as usize).0).and_then(|()| self.get(index));
        self.get(index).or_else(grown)
    }

    /// The part's address.
    #[inline(always)]
    fn key<U>(&self, part: &U) -> Key {
        const { assert!(INLINE == 0, "inline items move with the array") };
        Key(NonNull::from(part).cast())
    }

    #[inline(always)]
    unsafe fn by_key<U>(&self, key: Key) -> &U {
        // SAFETY: the key is the address of a `U` in a chunk.
        unsafe { key.0.cast().as_ref() }
    }

    unsafe fn discard(Range { start, end }: Range<*mut u8>) {
        const { assert!(INLINE == 0, "inline items are not the system's") };
        // Zero bits are not one of loom's atomics.
        if !cfg!(loom) {
            // SAFETY: the addresses lie in a chunk, and the caller vouches for the rest.
            unsafe { M::discard(start, end.addr() - start.addr()) };
        }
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
