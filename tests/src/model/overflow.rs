//! The same comparison where every request is intercepted. Nothing is then forced past a limit, so
//! the model knows exactly which requests reach the port, and where each block lives.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::{Cell, RefCell};

use heapledger_core::{Error, Overflow, Overrun, Remedy, Tracked};

use super::ops::STEP_BYTES;
use super::reference::{Holding, Model, Node, Refused};
use crate::heap::CheckedHeap;
use crate::overruns::with_hook;
use crate::sim::{SimLedger, SimTracker, Thread};

/// The parent and the limit of each tracker after the root. The first opts in.
const TREE: [(usize, Option<usize>); 5] =
    [(0, Some(200_000)), (1, Some(90_000)), (1, None), (2, Some(3000)), (2, None)];

trait Counted {}
impl<T> Counted for T {}

struct Block<'l> {
    start: *mut u8,
    layout: Layout,
    holding: Holding,
    /// If it is on disk, the tracker that had no room for it.
    sent_by: Option<usize>,
    /// The ledger's count of a block on disk. Such a block has no bytes here, and a null `start`.
    _on_disk: Option<Box<dyn Counted + 'l>>,
}

impl Block<'_> {
    fn in_memory(&self) -> Holding {
        if self.sent_by.is_some() { Holding::NOTHING } else { self.holding }
    }

    fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the block is live. Only bytes that were zeroed or written are read.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.layout.size()) }
    }
}

struct World<'l> {
    heap: Tracked<'l, CheckedHeap, SimLedger>,
    trackers: Vec<SimTracker<'l>>,
    model: Model,
    blocks: Vec<Block<'l>>,
    /// For each tracker, whether its work has overflowed since its last checkpoint.
    is_marked: [bool; TREE.len() + 1],
}

/// Runs the operations in `input` on a new ledger, and on the model.
///
/// # Panics
/// If the two disagree.
pub fn check_overflow(input: &[u8]) {
    let ledger: &SimLedger = &Box::default();
    let threads: [Thread<'_>; 3] = [0, 0, 1].map(|cpu| Thread::on(ledger, cpu));
    let mut world: World<'_> = World::new(ledger);
    let (mut thread, mut scope) = (0, 1);
    for word in input.as_chunks::<STEP_BYTES>().0 {
        let [kind, moves, who, which, scale, digits, disk, _] = word.map(usize::from);
        // A thread mostly goes on in its scope, or it would seldom reach its fast path.
        if moves >= 200 {
            (thread, scope) = (who % threads.len(), 1 + who / threads.len() % TREE.len());
        }
        let size: usize = 1 + (digits << [0, 0, 0, 2, 4, 4, 7, 9][scale % 8]);
        let (block, is_disk_full) = (which.checked_rem(world.blocks.len()), disk >= 240);
        let tracker: SimTracker<'_> = world.trackers[scope].clone();
        threads[thread].run(|| {
            drop(ledger.swap_scope(tracker.into()));
            match (kind, block) {
                (..80, Some(block)) => world.free(block),
                (80..140, Some(block)) => world.request(scope, Some(block), size, is_disk_full),
                (140..160, _) => world.checkpoint(scope, ledger.checkpoint()),
                _ => world.request(scope, None, size, is_disk_full),
            }
        });
        world.compare();
    }
    (0..world.blocks.len()).for_each(|_| world.free(0));
    world.compare();
}

impl<'l> World<'l> {
    fn new(ledger: &'l SimLedger) -> Self {
        let (mut trackers, mut nodes) = (vec![ledger.root()], vec![Node::default()]);
        for (parent, limit) in TREE {
            let child = trackers[parent].child("t");
            trackers.push(if parent == 0 { child.overflow() } else { child }.build().unwrap());
            trackers[nodes.len()].set_limit(limit);
            nodes.push(Node { parent: Some(parent), limit, ..Node::default() });
        }
        let heap = Tracked::with(ledger, CheckedHeap::with_step(16)).overflowing();
        Self {
            heap,
            trackers,
            model: Model(nodes),
            blocks: Vec::new(),
            is_marked: Default::default(),
        }
    }

    /// Allocates, or resizes a block in memory. The port overflows unless the disk is full.
    fn request(&mut self, scope: usize, old: Option<usize>, size: usize, is_disk_full: bool) {
        let old: Option<usize> = old.filter(|at| self.blocks[*at].sent_by.is_none());
        let old: Option<Block<'l>> = old.map(|at| self.blocks.swap_remove(at));
        let layout: Layout = Layout::from_size_align(size, 8).unwrap();
        let tagged: usize = (size + 4).next_multiple_of(16);
        let bytes: usize = if tagged < 4096 { tagged } else { size.max(4096).next_multiple_of(16) };
        let kept: Option<&Block> = old.as_ref().filter(|old| bytes <= old.holding.bytes);
        let holding = Holding { owner: kept.map_or(scope, |old| old.holding.owner), bytes };
        let was: Holding = old.as_ref().map_or(Holding::NOTHING, Block::in_memory);
        let refused: Option<Refused> =
            kept.is_none().then(|| self.model.admit(was, holding).err()).flatten();

        let asked: RefCell<Vec<usize>> = RefCell::default();
        let overflow: Cell<Option<Overflow>> = Cell::new(None);
        let hook = |overrun: &Overrun<'_>| {
            asked.borrow_mut().push(overrun.requested);
            overflow.set(overrun.overflow);
            Remedy::Null
        };
        // SAFETY: the size is not 0, and the old block is live and has its layout.
        let start: *mut u8 = with_hook(hook, || unsafe {
            match &old {
                Some(old) => self.heap.realloc(old.start, old.layout, size),
                None => self.heap.alloc_zeroed(layout),
            }
        });
        assert_eq!(asked.into_inner(), Vec::from_iter(refused.as_ref().map(|it| it.requested)));
        assert_eq!(start.is_null(), refused.is_some());
        if let Some(refused) = refused {
            self.blocks.extend(old);
            if !is_disk_full {
                let count = self.trackers[scope].count_on_disk(overflow.get().unwrap(), bytes);
                let sent_by: Option<usize> = Some(refused.by);
                let _on_disk: Option<Box<dyn Counted>> = Some(Box::new(count));
                self.blocks.push(Block { start, layout, holding, sent_by, _on_disk });
                self.is_marked[scope] = true;
            }
            return;
        }
        let mut block = Block { start, layout, holding, sent_by: None, _on_disk: None };
        let (len, byte) = old.map_or((size, 0), |old| (size.min(old.layout.size()), 7));
        assert!(block.bytes()[..len].iter().all(|found| *found == byte));
        // SAFETY: the block has this size.
        unsafe { start.write_bytes(7, size) };
        self.model.replace(was, block.in_memory());
        self.blocks.push(block);
    }

    fn free(&mut self, at: usize) {
        let block: Block = self.blocks.swap_remove(at);
        if block.sent_by.is_none() {
            // SAFETY: the block is live, and has this layout.
            unsafe { self.heap.dealloc(block.start, block.layout) };
        }
        self.model.replace(block.in_memory(), Holding::NOTHING);
    }

    fn bytes_where(&self, is_counted: impl Fn(&Block) -> bool) -> usize {
        self.blocks.iter().filter(|block| is_counted(block)).map(|block| block.holding.bytes).sum()
    }

    fn on_disk(&self, tracker: usize) -> usize {
        let is_beneath = |block: &Block| self.model.path(block.holding.owner).contains(&tracker);
        self.bytes_where(|block| block.sent_by.is_some() && is_beneath(block))
    }

    fn checkpoint(&mut self, scope: usize, outcome: Result<(), Error>) {
        let is_over = |by: usize| {
            let (node, excess) = (&self.model.0[by], self.bytes_where(|it| it.sent_by == Some(by)));
            node.limit.is_some_and(|limit| node.used + excess > limit)
        };
        let is_held: bool =
            self.on_disk(scope) > 0 && self.model.path(scope).into_iter().any(is_over);
        let must_fail: bool = std::mem::take(&mut self.is_marked[scope]) || is_held;
        match outcome {
            Err(Error::OverLimit { used, limit, .. }) => assert!(must_fail && used > limit),
            other => assert_eq!((other, must_fail), (Ok(()), false)),
        }
    }

    fn compare(&self) {
        for (index, (tracker, node)) in self.trackers.iter().zip(&self.model.0).enumerate() {
            assert_eq!((tracker.used_exact(), tracker.on_disk()), (node.used, self.on_disk(index)));
            assert_eq!(tracker.refusals(), node.refusals);
        }
        assert_eq!(self.heap.backend().live_bytes(), self.model.0[0].used);
    }
}
