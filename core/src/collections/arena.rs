//! A bump allocator over a list of chunks.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr::NonNull;
use core::{fmt, iter, slice, str};

use super::source::{Source, layout_of, take_step};
use crate::{Allocator, Backend, Error, KIB, MIB, Platform, Storage, Tracker};

const FIRST_CHUNK: usize = 4 * KIB;
const LINEAR_STEP: usize = 128 * MIB;

/// A block of the source. Its last bytes hold the description of the chunk before it, and the
/// rest is handed out from the top down, where aligning an address is one mask.
#[derive(Clone, Copy)]
struct Chunk {
    start: NonNull<u8>,
    layout: Layout,
}

impl Chunk {
    /// Ends the list. It has no memory, so every request misses it.
    const NONE: Self = Self { start: NonNull::dangling(), layout: Layout::new::<()>() };

    fn exists(&self) -> bool {
        self.layout.size() > 0
    }

    /// Where a chunk that exists keeps the one before it.
    fn footer(self) -> NonNull<Self> {
        let offset = (self.layout.size() - size_of::<Self>()) & !(align_of::<Self>() - 1);
        // SAFETY: every chunk is larger than its footer.
        unsafe { self.start.add(offset).cast() }
    }
}

/// Memory for many small values that are all freed at once. No destructor is run.
///
/// The first chunk has 4 KiB. Each new one is twice the last, up to 128 MiB, and from there on is
/// the request rounded up to a multiple of 128 MiB.
///
/// ```
/// use allocator_api2::alloc::Global;
/// use heapledger_core::collections::{Arena, Untracked};
///
/// let arena = Arena::new_in(Untracked(Global));
/// let (name, count) = (arena.try_alloc_str("acme")?, arena.try_alloc(41)?);
/// *count += 1;
/// assert_eq!((&*name, *count, arena.allocated_bytes()), ("acme", 42, 4096));
/// # Ok::<(), heapledger_core::Error>(())
/// ```
pub struct Arena<A: Source> {
    /// The bytes of the newest chunk that are below this are free.
    cursor: Cell<NonNull<u8>>,
    newest: Cell<Chunk>,
    source: A,
}

// SAFETY: the arena owns its chunks, and cannot move while a value in them is borrowed.
unsafe impl<A: Source + Send> Send for Arena<A> {}

#[expect(clippy::mut_from_ref, reason = "each call hands out bytes of its own")]
impl<A: Source> Arena<A> {
    /// An empty arena, which has allocated nothing.
    pub const fn new_in(source: A) -> Self {
        Self { cursor: Cell::new(Chunk::NONE.start), newest: Cell::new(Chunk::NONE), source }
    }

    /// Uninitialised memory of any size and alignment, until the arena is reset or dropped.
    ///
    /// # Errors
    /// The source's, if not even a chunk for this request alone can be had.
    #[inline]
    pub fn try_alloc_layout(&self, layout: Layout) -> Result<NonNull<u8>, Error> {
        match self.bump(layout) {
            Some(place) => Ok(place),
            None => self.alloc_in_new_chunk(layout),
        }
    }

    /// A copy of `value`.
    ///
    /// # Errors
    /// As for [`try_alloc_layout`](Self::try_alloc_layout).
    #[inline]
    pub fn try_alloc<T: Copy>(&self, value: T) -> Result<&mut T, Error> {
        let mut place = self.try_alloc_layout(Layout::new::<T>())?.cast::<T>();
        // SAFETY: the place fits a `T`, and is nobody else's while the arena is borrowed.
        unsafe {
            place.write(value);
            Ok(place.as_mut())
        }
    }

    /// A copy of `values`.
    ///
    /// # Errors
    /// As for [`try_alloc_layout`](Self::try_alloc_layout).
    #[inline]
    pub fn try_alloc_slice<T: Copy>(&self, values: &[T]) -> Result<&mut [T], Error> {
        let place = self.try_alloc_layout(Layout::for_value(values))?.cast::<T>().as_ptr();
        // SAFETY: the place fits the values, and is nobody else's while the arena is borrowed.
        unsafe {
            place.copy_from_nonoverlapping(values.as_ptr(), values.len());
            Ok(slice::from_raw_parts_mut(place, values.len()))
        }
    }

    /// A copy of `text`.
    ///
    /// # Errors
    /// As for [`try_alloc_layout`](Self::try_alloc_layout).
    #[inline]
    pub fn try_alloc_str(&self, text: &str) -> Result<&mut str, Error> {
        let bytes = self.try_alloc_slice(text.as_bytes())?;
        // SAFETY: the bytes are a copy of a `str`.
        Ok(unsafe { str::from_utf8_unchecked_mut(bytes) })
    }

    /// The size of all the chunks, which is what the arena counts as.
    pub fn allocated_bytes(&self) -> usize {
        self.chunks().map(|chunk| chunk.layout.size()).sum()
    }

    /// Forgets every value, keeps the largest chunk for the next ones, and frees the others.
    pub fn reset(&mut self) {
        if let Some(largest) = self.chunks().max_by_key(|chunk| chunk.layout.size()) {
            self.free_all_but(largest);
            self.push(largest);
        }
    }

    #[inline]
    fn bump(&self, layout: Layout) -> Option<NonNull<u8>> {
        let cursor = self.cursor.get();
        let address = cursor.addr().get().checked_sub(layout.size())? & !(layout.align() - 1);
        if address < self.newest.get().start.addr().get() {
            return None;
        }
        // SAFETY: the address is at or above the chunk's start, which is not null.
        let place = unsafe { NonNull::new_unchecked(cursor.as_ptr().with_addr(address)) };
        self.cursor.set(place);
        Some(place)
    }

    #[cold]
    #[inline(never)]
    fn alloc_in_new_chunk(&self, layout: Layout) -> Result<NonNull<u8>, Error> {
        if layout.size() == 0 {
            let aligned = NonNull::new(core::ptr::without_provenance_mut(layout.align()));
            return aligned.ok_or(Error::TooLarge);
        }
        // The chunk is aligned as the request is, so the request needs no padding to fit.
        let size = layout.size().next_multiple_of(align_of::<Chunk>()) + size_of::<Chunk>();
        let least = layout_of(Some(size), layout.align().max(align_of::<Chunk>()))?;
        let usual = match self.newest.get().layout.size() {
            LINEAR_STEP.. => size.next_multiple_of(LINEAR_STEP),
            last => size.next_multiple_of(FIRST_CHUNK).max(LINEAR_STEP.min(2 * last)),
        };
        let (start, step) = take_step(&self.source, least, usual, |step| self.source.obtain(step))?;
        self.push(Chunk { start, layout: step });
        self.bump(layout).ok_or(Error::TooLarge)
    }

    /// Makes an unused chunk the newest.
    fn push(&self, chunk: Chunk) {
        // SAFETY: the footer is inside the chunk, and is aligned since the chunk is.
        unsafe { chunk.footer().write(self.newest.replace(chunk)) };
        self.cursor.set(chunk.footer().cast());
    }

    /// The chunks, newest first.
    fn chunks(&self) -> impl Iterator<Item = Chunk> {
        iter::successors(Some(self.newest.get()).filter(Chunk::exists), |chunk| {
            // SAFETY: `push` wrote the footer of every chunk in the list.
            Some(unsafe { chunk.footer().read() }).filter(Chunk::exists)
        })
    }

    /// Empties the list, and frees every chunk but `kept`.
    fn free_all_but(&mut self, kept: Chunk) {
        self.cursor.set(Chunk::NONE.start);
        let mut chunk = self.newest.replace(Chunk::NONE);
        while chunk.exists() {
            // SAFETY: the chunk is live and has its footer, and nothing borrows the arena.
            unsafe {
                let older = chunk.footer().read();
                if chunk.start != kept.start {
                    self.source.release(chunk.start, chunk.layout);
                }
                chunk = older;
            }
        }
    }
}

impl<'l, B: Backend, P: Platform, S: Storage> Arena<Allocator<'l, B, P, S>> {
    /// Charges the chunks, and those to come, to `tracker` instead.
    ///
    /// # Errors
    /// As for [`Charge::move_to`](crate::Charge::move_to). Nothing has moved.
    pub fn move_to(&mut self, tracker: &Tracker<'l, P, S>) -> Result<(), Error> {
        self.source.hand_over((self.allocated_bytes(), self.chunks().count()), tracker)
    }
}

impl<A: Source> Drop for Arena<A> {
    fn drop(&mut self) {
        self.free_all_but(Chunk::NONE);
    }
}

impl<A: Source> fmt::Debug for Arena<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Arena").field("allocated_bytes", &self.allocated_bytes()).finish()
    }
}
