//! The global allocator of a ledger without batches, where flash and stack are short.
//!
//! It keeps the same rules as [`global`](super::global), with every amount in a register.

use core::alloc::Layout;
use core::ptr;

use super::{Tracked, allocate, bytes};
use crate::batch::Refusal;
use crate::platform::{Backend, Platform};
use crate::scope::{Ledger, Storage, Terms};

/// The bytes that a block had before it was resized, and whose they were.
struct Old {
    owner: u32,
    bytes: isize,
}

impl<B: Backend, P: Platform, S: Storage, const TAGGED: bool> Tracked<'_, B, Ledger<P, S>, TAGGED> {
    #[inline(never)]
    pub(super) fn allocate_unbatched(&self, layout: Layout, zeroed: bool) -> *mut u8 {
        let Some(class) = self.class_like(layout, layout.size()) else { return ptr::null_mut() };
        let terms = self.reserve(layout.size(), bytes(class), None);
        if terms.is_refused() {
            return ptr::null_mut();
        }
        // SAFETY: the class is the backend's.
        let block = unsafe { allocate(&self.backend, class, zeroed) };
        let (slot, mut used) = (terms.slot(), 0);
        if !block.is_null() {
            used = bytes(class);
            // SAFETY: the block is new, and has this class.
            unsafe { self.set_owner(block, class, slot) };
        }
        let held = used - isize::from(terms.is_refusable()) * bytes(class);
        let books = &self.ledger.books;
        books.exclusively(|_| books.shift(slot, held, used));
        block
    }

    /// # Safety
    /// `block` is a live block of this allocator with this layout.
    #[inline(never)]
    pub(super) unsafe fn free_unbatched(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the block is live, and this layout gave it its class.
        unsafe {
            let class = self.class_of_live(layout);
            self.ledger.books.credit(self.owner(block, class), bytes(class));
            self.backend.free(block, class);
        }
    }

    /// # Safety
    /// `block` is a live block of this allocator with the class `old`, and `new` is a class with
    /// the same alignment.
    #[inline(always)]
    pub(super) unsafe fn resize_unbatched(
        &self,
        block: *mut u8,
        old: Layout,
        new: Layout,
        requested: usize,
    ) -> *mut u8 {
        let books = &self.ledger.books;
        // SAFETY: the block is live. Its tag is read first, since resizing may cut it off.
        let was = Old { owner: unsafe { self.owner(block, old) }, bytes: bytes(old) };
        let (mut terms, growth) = (Terms::forced(was.owner), bytes(new) - bytes(old));
        if growth > 0 {
            terms = self.reserve(requested, growth, Some(&was));
        }
        if terms.is_refused() {
            return ptr::null_mut();
        }
        // SAFETY: the block is live, and both classes are the backend's.
        let resized = unsafe { self.backend.resize(block, old, new.size()) };
        let (heir, used) = (terms.slot(), isize::from(!resized.is_null()));
        let held = used - isize::from(terms.is_refusable());
        books.exclusively(|_| {
            books.shift(heir, held * growth, used * growth);
            books.shift_apart(heir, was.owner, held * was.bytes, used * was.bytes);
            books.shift_apart(was.owner, heir, used * -was.bytes, used * -was.bytes);
        });
        if !resized.is_null() {
            // SAFETY: the backend has just given the block this class.
            unsafe { self.set_owner(resized, new, heir) };
        }
        resized
    }

    /// Decides a request, and holds room for its `growth` if it is refusable and fits. Trackers
    /// that do not count the `old` bytes yet need room for those too.
    #[inline(never)]
    fn reserve(&self, requested: usize, growth: isize, old: Option<&Old>) -> Terms {
        let (ledger, books) = (self.ledger, &self.ledger.books);
        books.exclusively(|context| {
            let terms = ledger.terms(context, TAGGED, requested);
            terms.answer(context, requested, None);
            if !terms.is_refusable() {
                return terms;
            }
            #[cfg(feature = "testing")]
            if let Err(refusal) =
                books.inject(crate::tree::Change::uniform(terms.slot(), growth), |level| {
                    books.tree.lock(level.node).count_refusal();
                })
            {
                terms.answer(context, requested, Some(&refusal));
                return Terms::REFUSED;
            }
            if let Some(old) = old {
                books.shift_apart(terms.slot(), old.owner, old.bytes, 0);
            }
            let Some(full) = books.hold_until_full(terms.slot(), growth) else { return terms };
            terms.answer(context, requested, Some(&self.refuse(terms.slot(), full, growth, old)));
            Terms::REFUSED
        })
    }

    /// Gives back what [`Self::reserve`] held before it found a tracker `full`.
    #[inline(always)]
    fn refuse(&self, slot: u32, full: u32, growth: isize, old: Option<&Old>) -> Refusal {
        let books = &self.ledger.books;
        books.shift(full, growth, 0);
        let level = books.tree.level(full);
        let wanted = level.node.held();
        books.shift(slot, -growth, 0);
        if let Some(old) = old {
            books.shift_apart(slot, old.owner, -old.bytes, 0);
        }
        let (used, mut entry) = (level.node.held(), books.tree.lock(level.node));
        Refusal::by(level.depth, &mut entry, wanted.wrapping_sub(used), used)
    }
}
