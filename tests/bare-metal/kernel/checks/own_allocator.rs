//! A kernel that keeps its own allocator, in place of `Tracked`, and stores the tags itself.

use core::alloc::{GlobalAlloc, Layout};
use core::ptr;

use heapledger_core::{KIB, Tag};
use kernel::heap::Heap;
use kernel::port::LEDGER;

use crate::process;

/// Refuses what passes a limit, as `kmalloc` may, and keeps each block's owner behind it.
struct Kmalloc;

/// The layout of a block and its tag, and the tag's offset.
fn with_tag(layout: Layout) -> Option<(Layout, usize)> {
    layout.extend(Layout::new::<Tag>()).ok()
}

// SAFETY: each block is the start of a larger one of the heap's.
unsafe impl GlobalAlloc for Kmalloc {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((whole, offset)) = with_tag(layout) else { return ptr::null_mut() };
        let Ok(owner) = LEDGER.try_charge(whole.size()) else { return ptr::null_mut() };
        // SAFETY: the size is not 0.
        let block = unsafe { Heap.alloc(whole) };
        if block.is_null() {
            LEDGER.credit(owner, whole.size());
        } else {
            // SAFETY: the layout has a place for the tag there.
            unsafe { block.add(offset).cast::<Tag>().write(owner) };
        }
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the same layout, and wrote the tag.
        unsafe {
            let (whole, offset) = with_tag(layout).unwrap_unchecked();
            LEDGER.credit(block.add(offset).cast::<Tag>().read(), whole.size());
            Heap.dealloc(block, whole);
        }
    }
}

pub fn check() {
    let (owner, other) = (process("owner", KIB), process("other", KIB));
    let layout = Layout::new::<[u8; KIB - size_of::<Tag>()]>();
    // SAFETY: the size is not 0.
    let [fits, refused] = owner.scope(|| [(); 2].map(|()| unsafe { Kmalloc.alloc(layout) }));
    assert!(!fits.is_null() && refused.is_null());
    assert_eq!((owner.used_exact(), LEDGER.root().used_exact()), (KIB, KIB));

    // SAFETY: the block is live, and has this layout.
    other.scope(|| unsafe { Kmalloc.dealloc(fits, layout) });
    assert_eq!((owner.used_exact(), other.used_exact()), (0, 0));
}
