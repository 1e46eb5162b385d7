//! The contract of [`Backend`].

use core::alloc::Layout;
use core::slice;

use super::{Violation, require};
use crate::{Backend, OwnerStore};

/// Checks size classes, alignment, zeroing and resizing, with blocks of up to `largest` bytes.
/// The backend needs room for three of them.
///
/// # Errors
/// The first rule that is broken.
pub fn check_backend(backend: &impl Backend, largest: usize) -> Result<(), Violation> {
    for align in [1, 8, 16, 64, 4096].into_iter().filter(|align| *align <= largest) {
        let mut last = class(backend, 1, align)?;
        let mut size: usize = 1;
        while size <= largest {
            let class = class(backend, size, align)?;
            require(class.size() >= last.size(), "a size class never falls as the size rises")?;
            check_block(backend, last, class)?;
            check_block(backend, class, last)?;
            last = class;
            size += 1 + size / 8;
        }
    }
    Ok(())
}

fn class(backend: &impl Backend, size: usize, align: usize) -> Result<Layout, Violation> {
    const EXISTS: Violation = Violation("an ordinary request has a size class");
    let layout = |size| Layout::from_size_align(size, align).map_err(|_| EXISTS);
    let request = layout(size)?;
    let usable = backend.usable_size(request).ok_or(EXISTS)?;
    require(usable >= size, "a size class is at least the size")?;
    let inline = backend.usable_size_inline(size, align);
    require(
        inline.is_none_or(|it| it == usable),
        "`usable_size_inline` agrees with `usable_size`",
    )?;
    let class = layout(usable)?;
    require(backend.usable_size(class) == Some(usable), "a size class is its own size class")?;
    Ok(class)
}

/// Takes a block of the class `first`, and resizes it to `second`. A failure may leak it.
fn check_block<B: Backend>(backend: &B, first: Layout, second: Layout) -> Result<(), Violation> {
    // SAFETY: both layouts are classes of one alignment. Each block is used only while it is live
    // and within its class, and only bytes that were written are read.
    unsafe {
        let checked = |block: *mut u8, class: Layout| -> Result<*mut u8, Violation> {
            require(!block.is_null(), "there is memory for three of the largest blocks")?;
            require(block.addr().is_multiple_of(class.align()), "a block is aligned")?;
            Ok(block)
        };
        let all_are = |block: *mut u8, size: usize, byte: u8| {
            slice::from_raw_parts(block, size).iter().all(|found| *found == byte)
        };
        // A dirty block is freed first, since that is what the next one is likely to reuse.
        let dirty = checked(backend.allocate(first), first)?;
        dirty.write_bytes(0xa5, first.size());
        backend.free(dirty, first);
        let block = checked(backend.allocate_zeroed(first), first)?;
        require(all_are(block, first.size(), 0), "a zeroed block is zero up to its class")?;
        block.write_bytes(0x5a, first.size());
        let neighbour = checked(backend.allocate(first), first)?;
        require(neighbour.addr().abs_diff(block.addr()) >= first.size(), "blocks do not overlap")?;
        let block = checked(backend.resize(block, first, second.size()), second)?;
        require(
            all_are(block, first.size().min(second.size()), 0x5a),
            "a resize keeps the contents",
        )?;
        if let Some(store) = backend.owners() {
            store.set_owner(block, second, 1);
            store.set_owner(neighbour, first, 2);
            block.write_bytes(0xa5, second.size());
            let owners = (store.owner(block, second), store.owner(neighbour, first));
            require(owners == (1, 2), "each block keeps its owner, outside its usable bytes")?;
        }
        backend.free(neighbour, first);
        backend.free(block, second);
    }
    Ok(())
}
