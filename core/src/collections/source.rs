//! Where a container's memory comes from, and how much it settles for.

use core::alloc::Layout;
use core::ptr::NonNull;

use allocator_api2::alloc::{AllocError, Allocator as AnyAllocator};

use crate::Allocator;
use crate::Error;
use crate::Storage;
use crate::{Backend, Platform};

/// An allocator that the containers can use: an [`Allocator`], or any other in [`Untracked`].
pub trait Source: Sealed {}

impl<A: Sealed> Source for A {}

/// A block, or the reason that there is none, which `allocator-api2` cannot carry.
pub type Obtained = Result<NonNull<u8>, Error>;

/// The methods for blocks keep the contracts of [`Allocator`]'s.
pub trait Sealed: Clone {
    /// The largest layout that costs no more than this one.
    fn size_class(&self, layout: Layout) -> Result<Layout, Error> {
        Ok(layout)
    }

    fn obtain(&self, layout: Layout) -> Obtained;

    fn obtain_zeroed(&self, layout: Layout) -> Obtained;

    /// # Safety
    /// As for [`Allocator::try_resize`].
    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Obtained;

    /// # Safety
    /// As for [`Allocator::free`].
    unsafe fn release(&self, block: NonNull<u8>, layout: Layout);

    /// Runs `f` where it may take a spin lock: with interrupts masked, if the platform has any.
    fn uninterrupted<R>(&self, f: impl FnOnce() -> R) -> R {
        f()
    }

    /// As [`Platform::relax`].
    fn relax(_attempts: u32) {
        core::hint::spin_loop();
    }
}

impl<B: Backend, P: Platform, S: Storage> Sealed for Allocator<'_, B, P, S> {
    fn size_class(&self, layout: Layout) -> Result<Layout, Error> {
        self.class(layout)
    }

    fn obtain(&self, layout: Layout) -> Obtained {
        self.try_allocate(layout)
    }

    fn obtain_zeroed(&self, layout: Layout) -> Obtained {
        self.try_allocate_zeroed(layout)
    }

    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Obtained {
        // SAFETY: the contracts are the same.
        unsafe { self.try_resize(block, old, new) }
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.free(block, layout) }
    }

    fn uninterrupted<R>(&self, f: impl FnOnce() -> R) -> R {
        self.tracker().ledger.platform().with_context(|_| f())
    }

    fn relax(attempts: u32) {
        P::relax(attempts);
    }
}

/// Any allocator of the `allocator-api2` crate as a [`Source`]. No tracker is bound to it, and
/// every failure is [`Error::OutOfMemory`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Untracked<A>(pub A);

fn explained(block: Result<NonNull<[u8]>, AllocError>, layout: Layout) -> Obtained {
    block.map(NonNull::cast).map_err(|_| Error::OutOfMemory { requested: layout.size() })
}

impl<A: AnyAllocator + Clone> Sealed for Untracked<A> {
    fn obtain(&self, layout: Layout) -> Obtained {
        explained(self.0.allocate(layout), layout)
    }

    fn obtain_zeroed(&self, layout: Layout) -> Obtained {
        explained(self.0.allocate_zeroed(layout), layout)
    }

    unsafe fn resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Obtained {
        let resize = if new.size() < old.size() { A::shrink } else { A::grow };
        // SAFETY: the block is live with the layout `old`, and the sizes chose the method.
        explained(unsafe { resize(&self.0, block, old, new) }, new)
    }

    unsafe fn release(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { self.0.deallocate(block, layout) }
    }
}

/// The layout of `size` bytes, where `None` is a size that overflowed.
pub fn layout_of(size: Option<usize>, align: usize) -> Result<Layout, Error> {
    size.and_then(|size| Layout::from_size_align(size, align).ok()).ok_or(Error::TooLarge)
}

/// Calls `attempt` for a block of `usual` bytes, and then for smaller ones, down to `least`.
/// Returns the block with its layout, which is a whole size class.
///
/// A smaller step takes half of the room beyond `least`. Taking none of it would resize an array
/// on every push, and taking all would starve the other containers under the same limit.
pub fn take_step(
    source: &impl Source,
    least: Layout,
    usual: usize,
    mut attempt: impl FnMut(Layout) -> Obtained,
) -> Result<(NonNull<u8>, Layout), Error> {
    let least = source.size_class(least)?;
    let class_of = |size: usize| source.size_class(layout_of(Some(size), least.align())?);
    let mut step = class_of(usual.max(least.size())).unwrap_or(least);
    loop {
        let excess = match attempt(step) {
            Ok(block) => return Ok((block, step)),
            Err(error) if step == least => return Err(error),
            Err(Error::Refused { requested, used, limit, .. }) => {
                used.saturating_add(requested).saturating_sub(limit)
            }
            Err(_) => 0,
        };
        let room = (step.size() - least.size()).saturating_sub(excess);
        let smaller = class_of(least.size() + room / 2).ok();
        step = smaller.filter(|smaller| smaller.size() < step.size()).unwrap_or(least);
    }
}
