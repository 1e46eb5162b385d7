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
#[derive(Clone, Copy)]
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
        let mut terms = Terms::forced(was.owner);
        if new.size() > old.size() {
            terms = self.reserve(requested, bytes(new), Some(&was));
        }
        if terms.is_refused() {
            return ptr::null_mut();
        }
        // SAFETY: the block is live, and both classes are the backend's.
        let resized = unsafe { self.backend.resize(block, old, new.size()) };
        books.exclusively(|_| {
            if terms.is_refusable() {
                self.hold_old(terms.slot(), &was, was.bytes);
                books.shift(terms.slot(), -bytes(new), 0);
            }
            if !resized.is_null() {
                books.shift(was.owner, -was.bytes, -was.bytes);
                books.shift(terms.slot(), bytes(new), bytes(new));
                // SAFETY: the backend has just given the block this class.
                unsafe { self.set_owner(resized, new, terms.slot()) };
            }
        });
        resized
    }

    /// Decides a request, and holds room for its `bytes` if it is refusable and fits. Trackers
    /// that count the `old` bytes already need room only for the difference.
    #[inline(never)]
    fn reserve(&self, requested: usize, bytes: isize, old: Option<&Old>) -> Terms {
        let Self { ledger, .. } = *self;
        ledger.books.exclusively(|context| {
            let terms = ledger.terms(context, TAGGED, requested);
            terms.answer(context, requested, None);
            if terms.is_refusable() {
                if let Some(old) = old {
                    self.hold_old(terms.slot(), old, -old.bytes);
                }
                if let Some(full) = ledger.books.hold_until_full(terms.slot(), bytes) {
                    let refusal = self.refuse(terms.slot(), full, bytes, old);
                    terms.answer(context, requested, Some(&refusal));
                    return Terms::REFUSED;
                }
            }
            terms
        })
    }

    /// Adds to what the trackers hold that count both `old` and what `heir` is charged.
    #[inline(never)]
    fn hold_old(&self, heir: u32, old: &Old, bytes: isize) {
        let books = &self.ledger.books;
        books.shift(books.tree.common_ancestor(old.owner, heir).slot, bytes, 0);
    }

    /// Gives back what [`Self::reserve`] held before it found a tracker `full`.
    #[inline(always)]
    fn refuse(&self, slot: u32, full: u32, bytes: isize, old: Option<&Old>) -> Refusal {
        let books = &self.ledger.books;
        books.shift(full, bytes, 0);
        let level = books.tree.level(full);
        let wanted = level.node.held();
        books.shift(slot, -bytes, 0);
        if let Some(old) = old {
            self.hold_old(slot, old, old.bytes);
        }
        let (used, mut entry) = (level.node.held(), books.tree.lock(level.node));
        Refusal::by(level.depth, &mut entry, wanted.wrapping_sub(used), used)
    }
}
