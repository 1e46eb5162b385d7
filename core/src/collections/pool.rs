//! A fixed number of reusable buffers.

use core::alloc::Layout;
use core::future::poll_fn;
use core::ops::{Deref, DerefMut};
use core::pin::{Pin, pin};
use core::ptr::NonNull;
use core::task::{Poll, Waker};
use core::{fmt, slice};

use super::source::{Source, layout_of};
use crate::ledger::base::sync::{Lock, empty, impl_empty};
use crate::ledger::base::waiters::{Waiter, Waiters};
use crate::{Allocator, Backend, Error, Platform, Storage, Tracker};

/// No two blocks share a cache line, and each has room for a link.
const BLOCK_ALIGN: usize = 64;

/// The blocks that are not out, as a stack, so that the one in cache is reused first. Each starts
/// with the offset of the one below it.
struct Shelf {
    available: usize,
    /// The offset of the top block in the slab, if any is available.
    top: usize,
    waiters: Waiters,
}
impl_empty!([] Shelf { available, top, waiters });

/// A fixed number of buffers of one size, which are allocated together and then reused.
///
/// A producer that has filled them all must wait until a consumer drops one. So the pool bounds
/// both the memory in flight and how far the producer runs ahead.
///
/// A block borrows its pool, so share the pool between scoped threads or joined futures. As with a
/// mutex, a child of `fork` must not use a pool that other threads were using.
///
/// ```
/// use allocator_api2::alloc::Global;
/// use heapledger_core::collections::{BlockPool, Untracked};
///
/// let pool = BlockPool::try_new_in(1, 4096, Untracked(Global))?;
/// let mut block = pool.try_take().unwrap();
/// block[..2].copy_from_slice(b"hi");
/// block.truncate(2);
/// assert!(pool.try_take().is_none());
/// drop(block);
/// assert_eq!(pool.try_take().unwrap().len(), 4096);
/// # Ok::<(), heapledger_core::Error>(())
/// ```
pub struct BlockPool<A: Source> {
    /// All the blocks. Every byte is initialised.
    slab: NonNull<u8>,
    layout: Layout,
    block_size: usize,
    shelf: Lock<Shelf>,
    source: A,
}

// SAFETY: the pool owns its slab.
unsafe impl<A: Source + Send> Send for BlockPool<A> {}
// SAFETY: a block is reached either under the shelf's lock or through its one `Block`.
unsafe impl<A: Source + Sync> Sync for BlockPool<A> {}

impl<A: Source> BlockPool<A> {
    /// A pool of `blocks` buffers of `block_size` bytes, each aligned to 64. It never allocates again.
    ///
    /// # Errors
    /// The source's.
    ///
    /// # Panics
    /// If `blocks` is 0, since a producer would then wait for ever.
    pub fn try_new_in(blocks: usize, block_size: usize, source: A) -> Result<Self, Error> {
        assert!(blocks > 0, "a pool needs at least one block");
        let stride = layout_of(Some(block_size.max(1)), BLOCK_ALIGN)?.pad_to_align().size();
        let layout = source.size_class(layout_of(stride.checked_mul(blocks), BLOCK_ALIGN)?)?;
        let slab = source.obtain_zeroed(layout)?;
        let pool = Self { slab, layout, block_size, shelf: empty!(), source };
        for index in (0..blocks).rev() {
            drop(Block { pool: &pool, offset: index * stride, len: 0 });
        }
        Ok(pool)
    }

    /// A block, unless all are out.
    pub fn try_take(&self) -> Option<Block<'_, A>> {
        self.with_shelf(|shelf| self.take_from(shelf))
    }

    /// A block, as soon as one is available. A thread waits for this with any `block_on`.
    /// Waiting allocates nothing. Waiters are woken oldest first, but a newcomer may overtake one.
    /// Dropping the future loses no block and no other waiter's turn.
    pub async fn take(&self) -> Block<'_, A> {
        let waiter: Pin<&mut Waiter> = pin!(Waiter::new(()));
        let turn = Turn { pool: self, waiter: waiter.into_ref() };
        poll_fn(|context| turn.poll(context.waker())).await
    }

    /// How many blocks are not out.
    pub fn available(&self) -> usize {
        self.with_shelf(|shelf| shelf.available)
    }

    /// The size of all the blocks, which is what the pool counts as.
    pub fn allocated_bytes(&self) -> usize {
        self.layout.size()
    }

    fn with_shelf<R>(&self, f: impl FnOnce(&mut Shelf) -> R) -> R {
        self.source.uninterrupted(|| f(&mut self.shelf.lock(A::relax)))
    }

    /// Changes the shelf, and then wakes the oldest waiter if there is a block for it.
    fn with_shelf_then_wake<R>(&self, f: impl FnOnce(&mut Shelf) -> R) -> R {
        let (result, next) = self.with_shelf(|shelf| {
            // SAFETY: this is under the shelf's lock, which is its list's.
            (f(shelf), if shelf.available > 0 { unsafe { shelf.waiters.pop() } } else { None })
        });
        if let Some(waker) = next {
            waker.wake();
        }
        result
    }

    fn take_from(&self, shelf: &mut Shelf) -> Option<Block<'_, A>> {
        shelf.available = shelf.available.checked_sub(1)?;
        let block = Block { pool: self, offset: shelf.top, len: self.block_size };
        // SAFETY: the block was on the shelf, so it starts with a link, and is now ours.
        shelf.top = unsafe { block.start().cast::<usize>().replace(0) };
        Some(block)
    }
}

impl<'l, B: Backend, P: Platform, S: Storage> BlockPool<Allocator<'l, B, P, S>> {
    /// Charges the blocks to `tracker` instead.
    ///
    /// # Errors
    /// As for [`Charge::move_to`](crate::Charge::move_to). Nothing has moved.
    pub fn move_to(&mut self, tracker: &Tracker<'l, P, S>) -> Result<(), Error> {
        self.source.hand_over((self.layout.size(), (self.layout.size() > 0).into()), tracker)
    }
}

impl<A: Source> Drop for BlockPool<A> {
    fn drop(&mut self) {
        // SAFETY: the slab is live, and no block borrows the pool.
        unsafe { self.source.release(self.slab, self.layout) }
    }
}

impl<A: Source> fmt::Debug for BlockPool<A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BlockPool")
            .field("block_size", &self.block_size)
            .field("available", &self.available())
            .finish()
    }
}

/// A call of [`BlockPool::take`] in progress. It is dropped before its waiter is, which keeps W1.
struct Turn<'p, 'w, A: Source> {
    pool: &'p BlockPool<A>,
    waiter: Pin<&'w Waiter>,
}

impl<'p, A: Source> Turn<'p, '_, A> {
    fn poll(&self, waker: &Waker) -> Poll<Block<'p, A>> {
        let mut waker = Some(waker.clone());
        let (block, _old_waker) = self.pool.with_shelf(|shelf| {
            let block = self.pool.take_from(shelf);
            let waker = waker.take_if(|_| block.is_none());
            // SAFETY: the waiter is only this pool's, and `drop` removes it.
            (block, unsafe { shelf.waiters.set(self.waiter, waker) })
        });
        block.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<A: Source> Drop for Turn<'_, '_, A> {
    fn drop(&mut self) {
        // This waiter may have been woken for a block that it will now not take.
        // SAFETY: the waiter is only this pool's.
        self.pool.with_shelf_then_wake(|shelf| unsafe { shelf.waiters.set(self.waiter, None) });
    }
}

/// A buffer of a [`BlockPool`], which goes back when this is dropped, on any thread.
///
/// It is a byte slice through [`Deref`]. It starts at the pool's block size, and holds zeros or
/// what an earlier user of the pool left.
pub struct Block<'p, A: Source> {
    pool: &'p BlockPool<A>,
    /// Where in the slab it is. No other `Block` has this offset, and it is not on the shelf.
    offset: usize,
    len: usize,
}

impl<A: Source> Block<'_, A> {
    /// Keeps at most the first `len` bytes, so that a consumer sees only what was filled.
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    fn start(&self) -> NonNull<u8> {
        // SAFETY: the offset is inside the slab.
        unsafe { self.pool.slab.add(self.offset) }
    }
}

impl<A: Source> Deref for Block<'_, A> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and are this block's alone.
        unsafe { slice::from_raw_parts(self.start().as_ptr(), self.len) }
    }
}

impl<A: Source> DerefMut for Block<'_, A> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are initialised, and are this block's alone.
        unsafe { slice::from_raw_parts_mut(self.start().as_ptr(), self.len) }
    }
}

impl<A: Source> Drop for Block<'_, A> {
    fn drop(&mut self) {
        self.pool.with_shelf_then_wake(|shelf| {
            // SAFETY: the block is still ours, and has the size and alignment for a link.
            unsafe { self.start().cast::<usize>().write(shelf.top) };
            shelf.top = self.offset;
            shelf.available += 1;
        });
    }
}

impl<A: Source> fmt::Debug for Block<'_, A> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Block").field("len", &self.len).finish()
    }
}
