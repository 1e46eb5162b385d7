//! A backend that finds writes past the end of a block.

use core::alloc::Layout;
use core::ops::Deref;

use crate::ledger::base::sync::{AtomicUsize, Relaxed};
use crate::{Backend, OwnerStore};

/// What [`CheckedTags`] puts after a block. A short overrun damages only the guard.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
struct Trailer {
    guard: [u8; 2],
    owner: [u8; 4],
    /// The complement of the owner's two halves, added up.
    check: [u8; 2],
}

impl Trailer {
    fn of(owner: u32) -> Self {
        let check: u16 = !(owner as u16).wrapping_add((owner >> 16) as u16);
        // Neither byte is NUL or occurs in UTF-8.
        Self { guard: [0xfa, 0xfb], owner: owner.to_le_bytes(), check: check.to_le_bytes() }
    }

    /// The owner, or the root if the owner does not match its check.
    fn owner(self) -> u32 {
        let owner: u32 = u32::from_le_bytes(self.owner);
        if self.check == Self::of(owner).check { owner } else { 0 }
    }
}

/// A backend that finds writes past the end of a block, when the block is freed or resized.
///
/// Each block ends in 8 bytes in place of its tag. After an overrun of one or two bytes, its owner
/// is still credited. After a longer one the owner is not known, so the bytes stay charged to it,
/// and only the root is credited. No other tracker's figures change.
#[derive(Debug)]
pub struct CheckedTags<B> {
    backend: B,
    damaged: AtomicUsize,
    last_damaged: AtomicUsize,
}

impl<B> CheckedTags<B> {
    /// Checks the blocks of `backend`, such as a [`Plain`](crate::Plain) heap.
    pub const fn new(backend: B) -> Self {
        Self { backend, damaged: AtomicUsize::new(0), last_damaged: AtomicUsize::new(0) }
    }

    /// How many blocks were found damaged.
    pub fn damaged(&self) -> usize {
        self.damaged.load(Relaxed)
    }

    /// The address of the last one, to set a watchpoint by.
    pub fn last_damaged(&self) -> Option<usize> {
        Some(self.last_damaged.load(Relaxed)).filter(|address| *address != 0)
    }
}

impl<B> Deref for CheckedTags<B> {
    type Target = B;

    fn deref(&self) -> &B {
        &self.backend
    }
}

/// The layout of a block with its trailer.
///
/// # Safety
/// The size is a usable size of a [`CheckedTags`].
unsafe fn with_trailer(layout: Layout) -> Layout {
    // SAFETY: `usable_size` has checked that this layout is valid.
    unsafe {
        Layout::from_size_align_unchecked(layout.size() + size_of::<Trailer>(), layout.align())
    }
}

// SAFETY: each block is the start of one of the backend's, whose last bytes are the trailer.
unsafe impl<B: Backend> Backend for CheckedTags<B> {
    const HEADER_BYTES: usize = B::HEADER_BYTES + size_of::<Trailer>();

    fn usable_size(&self, layout: Layout) -> Option<usize> {
        let sized = |size: usize| Layout::from_size_align(size, layout.align()).ok();
        let whole: Layout = sized(layout.size() + size_of::<Trailer>())?;
        Some(sized(self.backend.usable_size(whole)?)?.size() - size_of::<Trailer>())
    }

    fn owners(&self) -> Option<&impl OwnerStore> {
        Some(self)
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: with its trailer, the size is a usable size of the backend.
        unsafe { self.backend.allocate(with_trailer(layout)) }
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: with its trailer, the size is a usable size of the backend.
        unsafe { self.backend.allocate_zeroed(with_trailer(layout)) }
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the backend gave the block for this layout.
        unsafe { self.backend.free(block, with_trailer(layout)) }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the backend gave the block for this layout, and the new size is one of its own.
        unsafe { self.backend.resize(block, with_trailer(layout), new_size + size_of::<Trailer>()) }
    }

    fn purge(&self) {
        self.backend.purge();
    }
}

impl<B> OwnerStore for CheckedTags<B> {
    unsafe fn set_owner(&self, block: *mut u8, layout: Layout, owner: u32) -> bool {
        // SAFETY: the block is live, and has room for a trailer, whose alignment is 1.
        unsafe { block.add(layout.size()).cast::<Trailer>().write_volatile(Trailer::of(owner)) };
        true
    }

    unsafe fn owner(&self, block: *mut u8, layout: Layout) -> u32 {
        // SAFETY: the block is live, and `set_owner` has written its trailer.
        let trailer: Trailer =
            unsafe { block.add(layout.size()).cast::<Trailer>().read_volatile() };
        let owner: u32 = trailer.owner();
        if trailer != Trailer::of(owner) {
            self.damaged.fetch_add(1, Relaxed);
            self.last_damaged.store(block.addr(), Relaxed);
            // SAFETY: the block is live. It is mended since one free may ask twice.
            unsafe { self.set_owner(block, layout, owner) };
        }
        owner
    }
}
