//! A request, kept on the stack while the backend is called.

use core::alloc::Layout;
use core::mem::MaybeUninit;

/// Left to itself, the compiler keeps each of these words in a register that the fast path must
/// save, fill and restore. Volatile accesses hold them on the stack, for one instruction each.
pub struct Request<'s>(&'s mut Room);

/// The size, the alignment and the size class.
pub type Room = [MaybeUninit<usize>; 3];

impl<'s> Request<'s> {
    pub const ROOM: Room = [MaybeUninit::uninit(); 3];

    #[inline(always)]
    pub fn keep(room: &'s mut Room, layout: Layout) -> Self {
        let mut request = Self(room);
        request.set_word(0, layout.size());
        request.set_word(1, layout.align());
        request
    }

    #[inline(always)]
    pub fn set_class_size(&mut self, size: usize) {
        self.set_word(2, size);
    }

    #[inline(always)]
    fn set_word(&mut self, index: usize, word: usize) {
        // SAFETY: the pointer comes from a reference.
        unsafe { self.0[index].as_mut_ptr().write_volatile(word) };
    }

    #[inline(always)]
    pub fn layout(&self) -> Layout {
        // SAFETY: `keep` set both words, from a layout.
        unsafe { Layout::from_size_align_unchecked(self.word(0), self.word(1)) }
    }

    /// # Safety
    /// It has been set.
    #[inline(always)]
    pub unsafe fn class_size(&self) -> usize {
        // SAFETY: the contracts are the same.
        unsafe { self.word(2) }
    }

    /// # Safety
    /// The word has been set.
    #[inline(always)]
    unsafe fn word(&self, index: usize) -> usize {
        // SAFETY: the pointer comes from a reference, and the word is initialised.
        unsafe { self.0[index].as_ptr().read_volatile() }
    }
}
