//! A second count of who holds what, which shares nothing with the ledger: it lies beneath it,
//! knows the holder from a thread-local of its own, and writes it in a header on each block.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The holder of whatever is allocated outside [`scope`]. The others are the numbers below it.
pub const NOBODY: usize = 6;

static HELD: [AtomicUsize; NOBODY + 1] = [const { AtomicUsize::new(0) }; NOBODY + 1];

thread_local!(static HOLDER: Cell<usize> = const { Cell::new(NOBODY) });

/// The bytes of the live blocks that `holder` allocated.
pub fn held(holder: usize) -> usize {
    HELD[holder].load(Relaxed)
}

pub fn scope<R>(holder: usize, f: impl FnOnce() -> R) -> R {
    let outer = HOLDER.replace(holder);
    let result = f();
    HOLDER.set(outer);
    result
}

pub async fn scoped<F: Future>(holder: usize, future: F) -> F::Output {
    let mut future = pin!(future);
    poll_fn(|context| scope(holder, || future.as_mut().poll(context))).await
}

pub struct Witness;

/// The layout of a block with its header, and the header's size.
fn with_header(layout: Layout) -> Option<(Layout, usize)> {
    Layout::new::<usize>().extend(layout).ok()
}

// SAFETY: each block is the system's, past a header that keeps its alignment.
unsafe impl GlobalAlloc for Witness {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some((whole, header)) = with_header(layout) else { return std::ptr::null_mut() };
        // SAFETY: the whole has a size, and starts with an aligned header.
        unsafe {
            let start = System.alloc(whole);
            if start.is_null() {
                return start;
            }
            start.cast::<usize>().write(HOLDER.get());
            HELD[HOLDER.get()].fetch_add(layout.size(), Relaxed);
            start.add(header)
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: `alloc` made the block from this layout.
        unsafe {
            let (whole, header) = with_header(layout).unwrap_unchecked();
            let start = block.sub(header);
            HELD[start.cast::<usize>().read()].fetch_sub(layout.size(), Relaxed);
            System.dealloc(start, whole);
        }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: `alloc` made the block from this layout, and the caller vouches for the size.
        unsafe {
            let (_, header) = with_header(layout).unwrap_unchecked();
            // A block that shrinks stays with its holder (promise 2).
            let owner = block.sub(header).cast::<usize>().read();
            let holder = if size < layout.size() { owner } else { HOLDER.get() };
            let resized = Layout::from_size_align_unchecked(size, layout.align());
            let moved = scope(holder, || self.alloc(resized));
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                self.dealloc(block, layout);
            }
            moved
        }
    }
}
