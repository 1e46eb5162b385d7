//! Arrays whose items are read without a lock. A plain array is one, and a process has one that grows.

use core::num::NonZero;
use core::ops::Range;
use core::ptr::{self, NonNull};

use super::sync::Empty;

/// An item that an array can grow by without writing it, so that only the pages in use take memory.
///
/// # Safety
/// All zero bits are a valid value, and equal the [`Empty`] one.
pub unsafe trait Zeroed: Empty + Sync {}

/// The way back to a value inside an array. Unlike a pointer, a key stays valid if the array moves.
#[derive(Clone, Copy)]
pub struct Key(pub NonNull<()>);

/// Items that stay in place for as long as the array is borrowed.
pub trait Array<T>: Empty + Sync {
    /// The first item. It does not compile for an array that starts with none.
    fn first(&self) -> &T;

    fn get(&self, index: u32) -> Option<&T>;

    /// The item at `index`, after growing the array if that is needed and can be done.
    fn get_or_grow(&self, index: u32) -> Option<&T> {
        self.get(index)
    }

    /// The key of an item, or of a part of one.
    fn key<U>(&self, part: &U) -> Key;

    /// # Safety
    /// `key` came from this array, for a `U`.
    unsafe fn by_key<U>(&self, key: Key) -> &U;

    /// Lets the system take back the memory at these addresses. Any of it may then read as zeros.
    ///
    /// # Safety
    /// The addresses lie in one item, for which zeros are valid there. Nothing uses them meanwhile.
    unsafe fn discard(_addresses: Range<*mut u8>) {}
}

impl<T: Empty + Sync, const N: usize> Array<T> for [T; N] {
    #[inline(always)]
    fn first(&self) -> &T {
        const { assert!(N > 0, "a ledger needs room for its root") };
        &self[0]
    }

    #[inline(always)]
    fn get(&self, index: u32) -> Option<&T> {
        self.as_slice().get(index as usize)
    }

    /// One more than the part's offset.
    #[inline(always)]
    fn key<U>(&self, part: &U) -> Key {
        let offset: usize = ptr::from_ref(part).addr().wrapping_sub(self.as_ptr().addr());
        Key(NonNull::dangling().with_addr(NonZero::<usize>::MIN.saturating_add(offset)))
    }

    #[inline(always)]
    unsafe fn by_key<U>(&self, key: Key) -> &U {
        // SAFETY: the key is one more than the offset of a `U` in this array.
        unsafe { NonNull::from(self).byte_add(key.0.addr().get() - 1).cast().as_ref() }
    }
}
