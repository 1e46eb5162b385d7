//! Makes any backend fail on demand.

use std::alloc::Layout;
use std::cell::Cell;
use std::ptr;

use heapledger_core::{Backend, OwnerStore};

/// It is not generic, so that the model is compiled once for all backends.
#[derive(Clone, Copy)]
pub struct Failing<'b> {
    pub backend: &'b dyn AnyBackend,
    pub fails: &'b Cell<bool>,
}

/// The calls of a [`Backend`] that the model makes, as an object.
pub trait AnyBackend {
    fn class(&self, layout: Layout) -> Option<usize>;

    fn keeps_owners(&self) -> bool;

    /// # Safety
    /// As for [`OwnerStore::set_owner`].
    unsafe fn store_owner(&self, block: *mut u8, layout: Layout, owner: u32) -> bool;

    /// # Safety
    /// As for [`OwnerStore::owner`].
    unsafe fn stored_owner(&self, block: *mut u8, layout: Layout) -> u32;

    /// # Safety
    /// As for the method of [`Backend`] that the call names.
    unsafe fn call(&self, call: Call<'_>, layout: Layout) -> *mut u8;
}

pub enum Call<'a> {
    TakeCached(&'a mut dyn FnMut(*mut u8) -> bool),
    Allocate,
    AllocateZeroed,
    Free(*mut u8),
    Resize(*mut u8, usize),
}

impl<B: Backend> AnyBackend for B {
    fn class(&self, layout: Layout) -> Option<usize> {
        let class = self.usable_size(layout);
        assert!(
            self.usable_size_inline(layout.size(), layout.align())
                .is_none_or(|inline| Some(inline) == class)
        );
        class
    }

    fn keeps_owners(&self) -> bool {
        self.owners().is_some()
    }

    unsafe fn store_owner(&self, block: *mut u8, layout: Layout, owner: u32) -> bool {
        // SAFETY: the contracts are the same.
        unsafe { self.owners().unwrap().set_owner(block, layout, owner) }
    }

    unsafe fn stored_owner(&self, block: *mut u8, layout: Layout) -> u32 {
        // SAFETY: the contracts are the same.
        unsafe { self.owners().unwrap().owner(block, layout) }
    }

    unsafe fn call(&self, call: Call<'_>, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe {
            match call {
                Call::TakeCached(admit) => self.take_cached(layout, admit),
                Call::Allocate => self.allocate(layout),
                Call::AllocateZeroed => self.allocate_zeroed(layout),
                Call::Resize(block, size) => self.resize(block, layout, size),
                Call::Free(block) => {
                    self.free(block, layout);
                    ptr::null_mut()
                }
            }
        }
    }
}

impl Failing<'_> {
    /// # Safety
    /// As for [`AnyBackend::call`].
    unsafe fn try_call(&self, call: Call<'_>, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        if self.fails.get() { ptr::null_mut() } else { unsafe { self.backend.call(call, layout) } }
    }
}

/// The model runs only over stores that keep all the bits.
impl OwnerStore for Failing<'_> {
    const KEEPS_ALL_BITS: bool = true;

    unsafe fn set_owner(&self, block: *mut u8, layout: Layout, owner: u32) -> bool {
        // SAFETY: the contracts are the same.
        unsafe { self.backend.store_owner(block, layout, owner) }
    }

    unsafe fn owner(&self, block: *mut u8, layout: Layout) -> u32 {
        // SAFETY: the contracts are the same.
        unsafe { self.backend.stored_owner(block, layout) }
    }
}

// SAFETY: each method is the inner backend's, or fails.
unsafe impl Backend for Failing<'_> {
    fn owners(&self) -> Option<&impl OwnerStore> {
        self.backend.keeps_owners().then_some(self)
    }

    unsafe fn take_cached(&self, layout: Layout, admit: impl FnOnce(*mut u8) -> bool) -> *mut u8 {
        let mut admit = Some(admit);
        // SAFETY: the contracts are the same.
        unsafe {
            self.try_call(Call::TakeCached(&mut |block| admit.take().unwrap()(block)), layout)
        }
    }

    fn usable_size(&self, layout: Layout) -> Option<usize> {
        self.backend.class(layout)
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.try_call(Call::Allocate, layout) }
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.try_call(Call::AllocateZeroed, layout) }
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.backend.call(Call::Free(block), layout) };
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same.
        unsafe { self.try_call(Call::Resize(block, new_size), layout) }
    }
}
