//! The heap in a file, on its own.

use std::alloc::Layout;
use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use heapledger_core::{KIB, MIB};
use heapledger_linux::FileHeap;

/// A heap in a folder of its own, so that its file can be found among the process's.
fn heap(name: &str, quota: usize) -> (FileHeap, PathBuf) {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("file-heap-{name}"));
    fs::create_dir_all(&folder).unwrap();
    let folder = folder.canonicalize().unwrap();
    let heap = FileHeap::new(File::open(&folder).unwrap().as_fd(), quota).unwrap();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    let mut open = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_in_folder =
        |fd: &PathBuf| fs::read_link(fd).is_ok_and(|to| to.parent() == Some(&folder));
    (heap, open.find(is_in_folder).unwrap())
}

/// What the file system says that the file takes, less a little for its own index of extents.
fn mebibytes_taken(file: &Path) -> usize {
    fs::metadata(file).unwrap().blocks() as usize * 512 / MIB
}

struct Block<'h> {
    heap: &'h FileHeap,
    start: NonNull<u8>,
    layout: Layout,
}

impl<'h> Block<'h> {
    fn zeroed(heap: &'h FileHeap, size: usize, align: usize) -> Option<Self> {
        let layout = Layout::from_size_align(size, align).unwrap();
        let start = heap.allocate(layout, true)?;
        assert!(heap.addresses().contains(&start.addr().get()) && start.addr().get() % align == 0);
        Some(Self { heap, start, layout })
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is live, initialised and ours.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.layout.size()) }
    }

    /// A byte in every 64 KiB, and the last.
    fn samples(&mut self) -> impl Iterator<Item = &mut u8> {
        let (last, rest) = self.bytes().split_last_mut().unwrap();
        rest.iter_mut().step_by(64 * KIB).chain([last])
    }

    fn resize(&mut self, size: usize) -> bool {
        // SAFETY: the block is live, and has this layout.
        let resized = unsafe { self.heap.resize_in_place(self.start, self.layout, size) };
        if resized {
            self.layout = Layout::from_size_align(size, self.layout.align()).unwrap();
        }
        resized
    }
}

impl Drop for Block<'_> {
    fn drop(&mut self) {
        // SAFETY: the block is live, and has this layout.
        unsafe { self.heap.free(self.start, self.layout) };
    }
}

#[test]
fn the_file_is_private_and_its_space_is_reserved_before_use_and_returns_after() {
    let (heap, file) = heap("space", 64 * MIB);
    let facts = fs::metadata(&file).unwrap();
    assert_eq!((facts.nlink(), facts.mode() & 0o077), (0, 0));
    let blocks = [Block::zeroed(&heap, 9 * MIB, 1), Block::zeroed(&heap, 8, 8)];
    assert_eq!((heap.reserved(), mebibytes_taken(&file)), (12 * MIB, 12));
    drop(blocks);
    assert_eq!((heap.reserved(), mebibytes_taken(&file)), (0, 0));
}

#[test]
fn a_spent_quota_fails_requests_until_something_is_freed() {
    let (heap, _) = heap("quota", 8 * MIB);
    assert!(Block::zeroed(&heap, 8 * MIB + 1, 1).is_none());
    assert!(Block::zeroed(&heap, isize::MAX as usize, 1).is_none());
    let mut all = Block::zeroed(&heap, 8 * MIB, 1).unwrap();
    assert!(Block::zeroed(&heap, 1, 1).is_none() && !all.resize(9 * MIB));
    assert!(all.resize(6 * MIB));
    assert!(Block::zeroed(&heap, 1, 1).is_some());
}

#[test]
fn one_surviving_block_keeps_little_of_the_disk() {
    let (heap, file) = heap("survivor", 64 * MIB);
    let mut blocks: Vec<_> = (0..4096).map(|_| Block::zeroed(&heap, 8 * KIB, 8).unwrap()).collect();
    let _survivor = blocks.swap_remove(2000);
    assert!(heap.reserved() > 32 * MIB);
    drop(blocks);
    assert!(heap.reserved() <= 4 * MIB && mebibytes_taken(&file) <= 4);
}

#[test]
fn a_large_heap_of_small_blocks_grows_in_few_steps_and_wastes_little() {
    let (heap, _) = heap("steps", 512 * MIB);
    let layout = Layout::from_size_align(256 * KIB, 8).unwrap();
    let mut sizes = Vec::new();
    let new = |_| {
        let start = heap.allocate(layout, false).unwrap();
        sizes.push(heap.reserved());
        Block { heap: &heap, start, layout }
    };
    let blocks: Vec<_> = (0..1024).map(new).collect();
    sizes.dedup();
    assert!(sizes.len() <= 80 && heap.reserved() <= 300 * MIB, "{sizes:?}");
    drop(blocks);
    assert_eq!(heap.reserved(), 0);
}

#[test]
fn freed_blocks_are_used_again() {
    let (heap, _) = heap("reuse", 4 * MIB);
    let mut kept = Vec::new();
    for _ in 0..10_000 {
        let _passing = Block::zeroed(&heap, 10 * KIB, 8).unwrap();
        kept.push(Block::zeroed(&heap, 16, 8).unwrap());
    }
    assert_eq!(heap.reserved(), 2 * MIB);
}

#[test]
fn blocks_of_every_kind_start_as_zeros_and_never_overlap_across_threads() {
    let (heap, file) = heap("random", 256 * MIB);
    let churn = |mut seed: u64| {
        let mut below = move |bound: usize| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) as usize % bound
        };
        let mut live: Vec<(Block, u8)> = Vec::new();
        for _ in 0..1000 {
            let (most, mark) = (1 << below(24), 1 + below(255) as u8);
            let (size, align) = (1 + below(most), 1 << below(15));
            let mut block = Block::zeroed(&heap, size, align).unwrap();
            assert!(block.samples().all(|byte| *byte == 0));
            block.resize(1 + below(2 * size));
            block.samples().for_each(|byte| *byte = mark);
            live.push((block, mark));
            if live.len() > 12 {
                let (mut block, mark) = live.swap_remove(below(12));
                assert!(block.samples().all(|byte| *byte == mark));
            }
        }
    };
    std::thread::scope(|threads| (1..=3).for_each(|seed| _ = threads.spawn(move || churn(seed))));
    assert_eq!((heap.reserved(), mebibytes_taken(&file)), (0, 0));
}
