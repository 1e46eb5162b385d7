//! The blocks of an interpreter, and when it should collect garbage to stay within its limits.

use std::alloc::Layout;
use std::cell::Cell;
use std::iter;
use std::ptr::{self, NonNull};

use heapledger::{Allocator, KIB, Tracked, Tracker};

use crate::Limiter;

/// The bytes before each block, which its adapter may use. They are aligned for a `usize`.
pub const PREFIX: usize = 8;
/// The alignment of a prefix. A block follows its prefix, so its address is never a multiple of this.
pub const ALIGN: usize = 2 * PREFIX;

/// Up to this size, growing is quicker by a new block from the thread's cache than by `realloc`.
const SMALL: usize = KIB;

/// Makes the heaps' allocators over the system's `malloc`, whatever the global allocator is.
static SYSTEM: Tracked = Tracked::system();

/// An interpreter's way to collect garbage. Both methods are called inside its allocator.
pub trait Collector {
    /// The eighths of its room that the interpreter may use up before it is asked to collect.
    const EIGHTHS: usize;

    /// Collects before it returns, if the interpreter can.
    fn collect_now(&self);

    /// Has the interpreter collect at its next safe point.
    fn collect_soon(&self);
}

/// An allocator that charges one tracker on any thread, and refuses what does not fit.
///
/// An interpreter paces its collector by its own size, and so lets garbage fill any limit that is
/// near that size. Some of its requests cannot wait for a collection, and neither can its tenant's
/// other work. So the heap asks for a collection while there is still room.
pub struct Heap {
    pub limiter: Limiter,
    allocator: Allocator,
    /// The tracker and its ancestors.
    path: Vec<Tracker>,
    /// How many bytes may be allocated before the room is looked at again.
    until_review: Cell<usize>,
    /// The most room that was seen since a collection was last asked for.
    most_room: Cell<usize>,
}

#[inline(always)]
fn layout(size: usize) -> Result<Layout, heapledger::Error> {
    Layout::from_size_align(size.saturating_add(PREFIX), ALIGN)
        .map_err(|_| heapledger::Error::TooLarge)
}

impl Heap {
    pub fn new(limiter: &Limiter) -> Self {
        Self {
            limiter: limiter.clone(),
            allocator: SYSTEM.strict_allocator(limiter.tracker()),
            path: iter::successors(Some(limiter.tracker().clone()), Tracker::parent).collect(),
            until_review: Cell::new(0),
            most_room: Cell::new(0),
        }
    }

    /// A new block, or null.
    #[inline(always)]
    pub fn allocate(&self, size: usize, zeroed: bool, collector: &impl Collector) -> *mut u8 {
        self.grow(size, collector, || match zeroed {
            true => self.allocator.try_allocate_zeroed(layout(size)?),
            false => self.allocator.try_allocate(layout(size)?),
        })
    }

    /// Resizes a block, or returns null and leaves it as it was. A shrink is never refused.
    ///
    /// # Safety
    /// `block` is a live block of this heap, and has the size `old`.
    pub unsafe fn resize(
        &self,
        block: *mut u8,
        (old, new): (usize, usize),
        collector: &impl Collector,
    ) -> *mut u8 {
        if old < new && new <= SMALL {
            let moved: *mut u8 = self.allocate(new, false, collector);
            if !moved.is_null() {
                // SAFETY: both blocks are live and apart, and the new one is the larger.
                unsafe {
                    moved.copy_from_nonoverlapping(block, old);
                    self.free(block, old);
                }
            }
            return moved;
        }
        // SAFETY: the block was made with this prefix and layout, and outlives a failed attempt.
        let resize = || unsafe {
            let whole = NonNull::new_unchecked(block.sub(PREFIX));
            self.allocator.try_resize(whole, layout(old)?, layout(new)?)
        };
        if new > old {
            self.grow(new - old, collector, resize)
        } else {
            after_prefix(resize().ok())
        }
    }

    /// Frees a block.
    ///
    /// # Safety
    /// `block` is a live block of this heap, and has this size.
    #[inline(always)]
    pub unsafe fn free(&self, block: *mut u8, size: usize) {
        // SAFETY: the block was made with this prefix and layout.
        unsafe {
            let layout = Layout::from_size_align_unchecked(size + PREFIX, ALIGN);
            self.allocator.free(NonNull::new_unchecked(block.sub(PREFIX)), layout);
        }
    }

    #[inline(always)]
    fn grow(
        &self,
        bytes: usize,
        collector: &impl Collector,
        request: impl FnMut() -> Result<NonNull<u8>, heapledger::Error>,
    ) -> *mut u8 {
        let whole: Option<NonNull<u8>> = self.limiter.grant(|| collector.collect_now(), request);
        match self.until_review.get().checked_sub(bytes) {
            Some(left) => self.until_review.set(left),
            None => self.review(collector),
        }
        after_prefix(whole)
    }

    #[cold]
    fn review<C: Collector>(&self, collector: &C) {
        let room: usize = self.path.iter().filter_map(room_in).min().unwrap_or(usize::MAX);
        let most_room: usize = self.most_room.get().max(room);
        let is_due: bool = most_room - room > most_room / 8 * C::EIGHTHS;
        if is_due {
            collector.collect_soon();
        }
        self.most_room.set(if is_due { room } else { most_room });
        self.until_review.set((room / 8).clamp(4 * KIB, 256 * KIB));
    }
}

/// What is left under the tracker's own limit, if it has one.
fn room_in(tracker: &Tracker) -> Option<usize> {
    let (limit, used) = (tracker.limit()?, tracker.used());
    // `used_exact` takes a lock, and the lag of `used` matters only near the limit.
    Some(limit.saturating_sub(if used > limit / 2 { tracker.used_exact() } else { used }))
}

#[inline(always)]
fn after_prefix(whole: Option<NonNull<u8>>) -> *mut u8 {
    whole.map_or(ptr::null_mut(), |whole| whole.as_ptr().wrapping_add(PREFIX))
}
