//! This test has a process to itself. jemalloc skips an arena that another thread is purging, and so
//! does a child that was forked meanwhile.

use heapledger::{Jemalloc, MIB, Tracked};
use heapledger_linux::memory;

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

#[test]
fn a_purge_gives_back_what_jemalloc_kept() {
    drop(std::hint::black_box((0..64).map(|_| vec![1u8; MIB]).collect::<Vec<_>>()));
    let kept = memory::purgeable();
    assert!(kept > 32 * MIB, "{kept}");
    memory::purge();
    assert!(memory::purgeable() < kept / 2);
}
