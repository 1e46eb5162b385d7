//! One thread's cache: a stack of free blocks for each size class.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr;

use super::{Cached, STEP};
use crate::Backend;
use crate::ledger::base::hint::{opaque, unlikely};
use crate::ledger::base::sync::compiler_fence;
use crate::ledger::form::SMALL_BELOW;

/// The most size classes that a cache has.
pub const LISTS: usize = 48;

/// What a block counts as beyond its size (C1). It bounds how many slabs tiny blocks can pin.
const TOLL: usize = 64;
/// A cache is emptied after this many frees that did not fit (C3).
const OVERFLOWS_TO_EMPTY: u32 = 1024;
/// A grant of room is as large as all earlier ones, within these bounds.
const LEAST_GRANT: usize = 4 << 10;
const MOST_GRANT: usize = 64 << 10;

/// The freed blocks that one thread keeps of one backend. See [`Cached`].
///
/// A new one is all zero bits, and it has no destructor, so it suits any thread-local storage.
#[repr(C)]
pub struct ThreadCache {
    /// What it may still take.
    room: Cell<isize>,
    /// The newest block of each class. Each ends in a link to the next, over its dead tag.
    lists: [Cell<*mut u8>; LISTS],
    /// How many bytes of misses may pass before it asks for another grant.
    until_next_grant: Cell<isize>,
    /// Whether those misses earn room, because it got the last grant that it asked for (C2).
    is_earning: Cell<bool>,
    overflows: Cell<u32>,
    /// Its part of the budget. Its room and its blocks never add up to more.
    granted: Cell<usize>,
    /// Frees its blocks. It is set with the first grant, which is when the backend is known.
    give_back: Cell<Option<fn(&Self)>>,
}

/// Where a free block holds its link to the next: an address, or a distance in steps of [`STEP`].
///
/// # Safety
/// `block` has `size` bytes, which is a cached class.
#[inline(always)]
unsafe fn link<T>(block: *mut u8, size: usize) -> *mut T {
    // SAFETY: a cached class has at least 8 bytes. It is a multiple of 4, which aligns a short link.
    unsafe { block.add(size - size_of::<T>()).cast() }
}

/// The block after `block` on its list, or null.
///
/// # Safety
/// `block` is on the list of the class `size`, in a cache for `C`.
#[inline(always)]
unsafe fn next<C: Cached>(block: *mut u8, size: usize) -> *mut u8 {
    // SAFETY: `set_next` has written the link.
    unsafe {
        if !C::HAS_SHORT_LINKS {
            return link::<*mut u8>(block, size).read_unaligned();
        }
        let steps: i32 = link::<i32>(block, size).read();
        // Ending the list at a damaged link leaks the rest of it, which is the lesser harm.
        if size >= SMALL_BELOW && link::<i32>(block, size).sub(1).read() != !steps {
            return ptr::null_mut();
        }
        match steps as isize * STEP as isize {
            0 => ptr::null_mut(),
            bytes => ptr::with_exposed_provenance_mut(block.addr().wrapping_add_signed(bytes)),
        }
    }
}

/// Links `block` to `next`, or returns false if a short link cannot reach that far.
///
/// # Safety
/// `block` is free, and has the cached class `size`. `next` is null or another such block.
#[inline(always)]
unsafe fn set_next<C: Cached>(block: *mut u8, size: usize, next: *mut u8) -> bool {
    // SAFETY: the block is ours, and has this size.
    unsafe {
        if !C::HAS_SHORT_LINKS {
            link::<*mut u8>(block, size).write_unaligned(next);
            return true;
        }
        let bytes: usize = next.expose_provenance().wrapping_sub(block.addr());
        let steps: isize = if next.is_null() { 0 } else { bytes as isize >> STEP.ilog2() };
        let Ok(steps) = i32::try_from(steps) else { return false };
        link::<i32>(block, size).write(steps);
        // A block of this size had no tag, so the program can reach the link. A copy checks it.
        if size >= SMALL_BELOW {
            link::<i32>(block, size).sub(1).write(!steps);
        }
        true
    }
}

/// The room that a block takes. Each allocation and free updates the room, so that update limits
/// their speed. Hiding the sum from the compiler keeps it to one addition.
#[inline(always)]
fn cost(size: usize) -> isize {
    opaque(size + TOLL) as isize
}

/// The layout that a cached block is freed with.
#[inline(always)]
fn class_of(size: usize) -> Layout {
    // SAFETY: a cached class is small, and the alignment is a type's.
    unsafe { Layout::from_size_align_unchecked(size, align_of::<*mut u8>()) }
}

impl ThreadCache {
    /// An empty cache with no room.
    pub const fn new() -> Self {
        Self {
            room: Cell::new(0),
            lists: [const { Cell::new(ptr::null_mut()) }; LISTS],
            until_next_grant: Cell::new(0),
            is_earning: Cell::new(false),
            overflows: Cell::new(0),
            granted: Cell::new(0),
            give_back: Cell::new(None),
        }
    }

    /// The room that it has been granted. It holds no more than this.
    pub fn granted(&self) -> usize {
        self.granted.get()
    }

    /// Gives its blocks back to the backend, and its room to the budget.
    pub fn empty(&self) {
        self.give_back.take().inspect(|give_back| give_back(self));
    }

    /// The newest block on a list, if there is one and `admit` then agrees, and else null.
    ///
    /// # Safety
    /// This is a cache for `C`. The list is that of the class `size`, and `admit` does not use this cache.
    #[inline(always)]
    pub(super) unsafe fn take<C: Cached>(
        &self,
        list: usize,
        size: usize,
        admit: impl FnOnce() -> bool,
    ) -> *mut u8 {
        let block: *mut u8 = self.lists[list].get();
        if block.is_null() || !admit() {
            return ptr::null_mut();
        }
        // SAFETY: a block on the list is free, has this size and ends in a link.
        self.lists[list].set(unsafe { next::<C>(block, size) });
        self.room.set(cost(size) + self.room.get());
        block
    }

    /// Keeps a block if there is room for it, and else frees it.
    ///
    /// # Safety
    /// This is the running thread's cache for `C`. The list is that of the class `size`, and
    /// `block` is a block of that class that nothing uses any more.
    #[inline(always)]
    pub(super) unsafe fn put<C: Cached>(&self, list: usize, block: *mut u8, size: usize) {
        let room = self.room.get() - cost(size);
        // SAFETY: the block is ours, and has this size.
        unsafe {
            if room < C::budget().least_room()
                || !set_next::<C>(block, size, self.lists[list].get())
            {
                unlikely();
                return Self::overflow::<C>(block, size);
            }
            self.room.set(room);
            // A signal handler that leaves by `longjmp` must not find the block without its link.
            compiler_fence();
            self.lists[list].set(block);
        }
    }

    /// # Safety
    /// As for [`Self::put`].
    #[inline(never)]
    unsafe fn overflow<C: Cached>(block: *mut u8, size: usize) {
        let must_empty: bool = C::with_cache(|cache| {
            cache.granted() > 0 && {
                cache.overflows.set(cache.overflows.get() + 1);
                cache.overflows.get() >= OVERFLOWS_TO_EMPTY || C::budget().least_room() > 0 // C3, C4
            }
        });
        // SAFETY: the block is the source's, and has a cached class.
        unsafe {
            match must_empty {
                true => Self::empty_and_free::<C>(block, size),
                false => C::source().free(block, class_of(size)),
            }
        }
    }

    /// Empties the cache and frees a block. Out of line, it spares [`Self::overflow`] a stack frame.
    ///
    /// # Safety
    /// As for [`Self::put`].
    #[cold]
    #[inline(never)]
    unsafe fn empty_and_free<C: Cached>(block: *mut u8, size: usize) {
        C::with_cache(Self::empty);
        // SAFETY: the block is the source's, and has a cached class.
        unsafe { C::source().free(block, class_of(size)) };
    }

    /// Notes that it had no block of `size` bytes, which earns it the room for one (C2).
    #[inline(always)]
    pub(super) fn count_miss<C: Cached>(&self, size: usize) {
        let cost: isize = cost(size);
        if self.until_next_grant.get() < cost {
            self.ask_for_grant::<C>(cost as usize);
        }
        self.until_next_grant.set(self.until_next_grant.get() - cost);
        self.room.set(self.room.get() + if self.is_earning.get() { cost } else { 0 });
    }

    #[cold]
    #[inline(never)]
    fn ask_for_grant<C: Cached>(&self, least: usize) {
        let more = self.granted().clamp(LEAST_GRANT, MOST_GRANT).max(least);
        let is_granted = C::may_fill() && C::budget().grant(self.granted(), more);
        if is_granted {
            self.granted.set(self.granted() + more);
            self.give_back.set(Some(Self::give_back::<C>));
        }
        self.is_earning.set(is_granted);
        self.until_next_grant.set(more as isize);
    }

    #[cold]
    fn give_back<C: Cached>(&self) {
        C::budget().take_back(self.granted.take());
        self.room.set(0);
        self.until_next_grant.set(0);
        self.overflows.set(0);
        for (list, size) in self.lists.iter().zip(C::CLASSES.iter().map(|size| usize::from(*size)))
        {
            let mut block = list.replace(ptr::null_mut());
            while !block.is_null() {
                // SAFETY: a block on a list is the source's, is free, and has the list's class.
                unsafe {
                    let next = next::<C>(block, size);
                    C::source().free(block, class_of(size));
                    block = next;
                }
            }
        }
    }
}

impl Default for ThreadCache {
    fn default() -> Self {
        Self::new()
    }
}
