//! One thread's cache: a stack of free blocks for each size class.

use core::alloc::Layout;
use core::cell::Cell;
use core::ptr;

use super::{Cached, LARGEST};
use crate::Backend;
use crate::ledger::base::hint::{opaque, unlikely};
use crate::ledger::base::sync::compiler_fence;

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
    /// The newest block of each class. Each holds a [`link`] to the next.
    lists: [Cell<*mut u8>; LISTS],
    /// How many bytes of misses may pass before it asks for another grant.
    until_next_grant: Cell<isize>,
    overflows: Cell<u32>,
    /// Its part of the budget. Its room and its blocks never add up to more.
    granted: Cell<usize>,
    /// Frees its blocks. It is set with the first grant, which is when the backend is known.
    give_back: Cell<Option<fn(&Self)>>,
}

/// A checked link is an address times this odd number, so that damage to any of its bits also
/// changes high bits of the address. Only about one damaged link in a million passes for an address.
const SCRAMBLE: u64 = 0x6d2b_79f5;
const UNSCRAMBLE: u64 = 0xf250_7895_dc58_aa5d;
const _: () = assert!(SCRAMBLE.wrapping_mul(UNSCRAMBLE) == 1);
/// The bits that are 0 in the address of a block whose link is checked.
const NEVER_SET: u64 = 0xffff_0000_0000_000f;

/// Where a free block holds its link to the next. That is over its dead tag, which a free has just
/// read, or with no tag at its start, which the program is likeliest to have used.
#[inline(always)]
fn link<C: Cached>(block: *mut u8, size: usize) -> *mut u8 {
    let has_tag: bool = C::source().owners().is_none();
    block.wrapping_add(if has_tag { size - size_of::<u64>() } else { 0 })
}

/// The block after `block` on its list, or null.
///
/// # Safety
/// `block` is on the list of the class `size`, in a cache for `C`.
#[inline(always)]
unsafe fn next<C: Cached>(block: *mut u8, size: usize) -> *mut u8 {
    let link: *mut u8 = link::<C>(block, size);
    if !C::CHECKS_LINKS {
        // SAFETY: `set_next` has written the link.
        return unsafe { link.cast::<*mut u8>().read_unaligned() };
    }
    // SAFETY: `set_next` has written the link.
    let address: u64 = unsafe { link.cast::<u64>().read_unaligned() }.wrapping_mul(UNSCRAMBLE);
    if address & NEVER_SET != 0 {
        // Ending the list at a damaged link leaks the rest of it, which is the lesser harm.
        unlikely();
        return ptr::null_mut();
    }
    ptr::with_exposed_provenance_mut(address as usize)
}

/// # Safety
/// `block` is free, and has the cached class `size`. `next` is null or another such block.
#[inline(always)]
unsafe fn set_next<C: Cached>(block: *mut u8, size: usize, next: *mut u8) {
    let link: *mut u8 = link::<C>(block, size);
    // SAFETY: the block is ours, and a cached class has at least 8 bytes.
    unsafe {
        if C::CHECKS_LINKS {
            let address: u64 = next.expose_provenance() as u64;
            link.cast::<u64>().write_unaligned(address.wrapping_mul(SCRAMBLE));
        } else {
            link.cast::<*mut u8>().write_unaligned(next);
        }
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
        admit: impl FnOnce(*mut u8) -> bool,
    ) -> *mut u8 {
        let block: *mut u8 = self.lists[list].get();
        if block.is_null() || !admit(block) {
            return ptr::null_mut();
        }
        // SAFETY: a block on the list is free, has this size and holds a link.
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
            if room < C::budget().least_room() {
                unlikely();
                return Self::overflow::<C>(block, size);
            }
            set_next::<C>(block, size, self.lists[list].get());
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
        // SAFETY: a cached class is no larger. Saying so spares the source its tests.
        unsafe { core::hint::assert_unchecked(size <= LARGEST) };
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

    /// Notes that it had no block of `size` bytes. Each grant of room lasts for as many bytes of misses (C2).
    #[inline(always)]
    pub(super) fn count_miss<C: Cached>(&self, size: usize) {
        self.until_next_grant.set(self.until_next_grant.get() - cost(size));
        if self.until_next_grant.get() < 0 {
            self.ask_for_grant::<C>();
        }
    }

    #[cold]
    #[inline(never)]
    fn ask_for_grant<C: Cached>(&self) {
        let least: usize = self.until_next_grant.get().unsigned_abs();
        let more: usize = self.granted().clamp(LEAST_GRANT, MOST_GRANT).max(least);
        if C::may_fill() && C::budget().grant(self.granted(), more) {
            self.granted.set(self.granted() + more);
            self.room.set(self.room.get() + more as isize);
            self.give_back.set(Some(Self::give_back::<C>));
        }
        self.until_next_grant.set((more - least) as isize);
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
