//! The steps that allocate, resize and free, and the checks of what blocks contain.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use heapledger_core::{Allocator, Backend, Error};

use super::failing::Failing;
use super::kind::Kind;
use super::ops::{Amount, Step, Via};
use super::reference::Holding;
use super::world::{Place, World};
use crate::sim::Sim;

/// Larger blocks would only slow the run down. Raw charges cover those sizes.
const MAX_BLOCK: usize = 256 << 10;
/// How much of each end of a block is written and read.
const CHECKED: usize = 48;

pub struct Block<'l, S: Kind> {
    start: NonNull<u8>,
    layout: Layout,
    holding: Holding,
    source: Source<'l, S>,
}

enum Source<'l, S: Kind> {
    Global { tagged: bool },
    Explicit { allocator: Allocator<'l, Failing<'l>, Sim, S>, strict: bool },
}

impl<S: Kind> Block<'_, S> {
    pub fn has_handle_on(&self, tracker: usize) -> bool {
        matches!(self.source, Source::Explicit { .. }) && self.holding.owner == tracker
    }

    /// The offsets at both ends.
    fn ends(size: usize) -> impl Iterator<Item = usize> {
        (0..size.min(CHECKED)).chain(size.saturating_sub(CHECKED)..size)
    }

    fn fill(&self) {
        for offset in Self::ends(self.layout.size()) {
            // SAFETY: the offset lies in the block.
            unsafe { self.start.add(offset).write(offset as u8 | 1) };
        }
    }

    /// Checks what [`Self::fill`] wrote at the size `filled`, as far as the block still reaches.
    fn check(&self, filled: usize) {
        for offset in Self::ends(filled).filter(|offset| *offset < self.layout.size()) {
            // SAFETY: the offset lies in the block, and was written.
            assert_eq!(unsafe { self.start.add(offset).read() }, offset as u8 | 1);
        }
        assert!(self.start.addr().get().is_multiple_of(self.layout.align()));
    }
}

impl<'l, S: Kind> World<'l, S> {
    /// What a block counts as.
    fn counted(&self, source: &Source<'l, S>, layout: Layout) -> usize {
        let class = |size: usize| {
            let layout = Layout::from_size_align(size, layout.align()).unwrap();
            if size == 0 { 0 } else { self.tagged.backend().usable_size(layout).unwrap() }
        };
        match source {
            _ if self.tagged.backend().owners().is_some() => class(layout.size()),
            Source::Global { tagged: true } if class(layout.size() + S::TAG) < S::UNTAGGED_FROM => {
                class(layout.size() + S::TAG)
            }
            Source::Global { tagged: true } => class(layout.size().max(S::UNTAGGED_FROM)),
            _ => class(layout.size()),
        }
    }

    fn global(&self, tagged: bool) -> &'l dyn GlobalAlloc {
        if tagged { self.tagged } else { self.untagged }
    }

    fn layout(&self, source: &Source<'l, S>, owner: usize, size: Amount, align: usize) -> Layout {
        let least = usize::from(matches!(source, Source::Global { .. }));
        Layout::from_size_align(self.bytes(size, owner).clamp(least, MAX_BLOCK), align).unwrap()
    }

    /// Asks a global allocator. Unless the step is refusable, that gives no reason for a failure.
    fn ask(
        &self,
        step: Step,
        call: impl FnOnce() -> *mut u8,
    ) -> Result<NonNull<u8>, Option<Error>> {
        let call = || NonNull::new(call()).ok_or(None);
        if step.refusable { self.ledger.refusable(0, call).map_err(Some) } else { call() }
    }

    /// Compares the outcome of a request with the model's, and follows it there if it succeeded.
    fn conclude(
        &mut self,
        (step, place): (Step, Place),
        (source, layout): (&Source<'l, S>, Layout),
        (old, new): (Holding, Holding),
        outcome: &Result<NonNull<u8>, Option<Error>>,
    ) {
        let refusable = match source {
            Source::Global { .. } => {
                step.refusable || self.model.has_threshold_for(new.owner, layout.size())
            }
            Source::Explicit { strict, .. } => *strict,
        };
        let expected = self.decide(refusable && place.refusals_on, old, new);
        let backend_fails = step.backend_fails && new.bytes != old.bytes && new.bytes > 0;
        match outcome {
            Ok(_) => self.compare_decision(None, expected, backend_fails),
            Err(Some(error)) => self.compare_decision(Some(error), expected, backend_fails),
            Err(None) => {
                assert!(expected.is_err() || backend_fails, "a request failed for no reason")
            }
        }
        if outcome.is_ok() {
            self.replace(place, old, new);
            self.model.count_block(new.owner, new.bytes.saturating_sub(old.bytes));
        }
    }

    pub fn allocate(
        &mut self,
        step: Step,
        place: Place,
        via: Via,
        size: Amount,
        align: usize,
        zeroed: bool,
    ) {
        let (owner, source) = match via {
            Via::Tagged => (place.scope, Source::Global { tagged: true }),
            Via::Untagged => (0, Source::Global { tagged: false }),
            Via::Explicit(number) => {
                let ((owner, handle), strict) = (self.live(number), step.refusable);
                let allocator = if strict {
                    self.tagged.strict_allocator(&handle)
                } else {
                    self.tagged.allocator(&handle)
                };
                (owner, Source::Explicit { allocator, strict })
            }
        };
        let layout = self.layout(&source, owner, size, align);
        let outcome = match &source {
            // SAFETY: the size is not 0.
            Source::Global { tagged } => self.ask(step, || unsafe {
                let heap = self.global(*tagged);
                if zeroed { heap.alloc_zeroed(layout) } else { heap.alloc(layout) }
            }),
            Source::Explicit { allocator, .. } if zeroed => {
                allocator.try_allocate_zeroed(layout).map_err(Some)
            }
            Source::Explicit { allocator, .. } => allocator.try_allocate(layout).map_err(Some),
        };
        let holding = Holding { owner, bytes: self.counted(&source, layout) };
        self.conclude((step, place), (&source, layout), (Holding::NOTHING, holding), &outcome);
        let Ok(start) = outcome else { return };
        for offset in Block::<S>::ends(layout.size()).filter(|_| zeroed) {
            // SAFETY: the offset lies in the block.
            assert_eq!(unsafe { start.add(offset).read() }, 0);
        }
        let block = Block { start, layout, holding, source };
        block.fill();
        self.blocks.push(block);
    }

    pub fn resize(&mut self, mut step: Step, place: Place, number: usize, size: Amount) {
        let Some(at) = number.checked_rem(self.blocks.len()) else { return };
        let mut block = self.blocks.swap_remove(at);
        let (old, was) = (block.holding, block.layout);
        let layout = self.layout(&block.source, old.owner, size, was.align());
        let bytes = self.counted(&block.source, layout);
        let moves = bytes > old.bytes && matches!(block.source, Source::Global { tagged: true });
        let new = Holding { owner: if moves { place.scope } else { old.owner }, bytes };
        // A shrink is never asked about, so its failure would have no reason to compare.
        step.refusable &= bytes > old.bytes;
        // SAFETY: the block is live, and came from this source with this layout.
        let outcome = unsafe {
            match &block.source {
                Source::Global { tagged } => self.ask(step, || {
                    self.global(*tagged).realloc(block.start.as_ptr(), was, layout.size())
                }),
                Source::Explicit { allocator, .. } => {
                    allocator.try_resize(block.start, was, layout).map_err(Some)
                }
            }
        };
        self.conclude((step, place), (&block.source, layout), (old, new), &outcome);
        if let Ok(start) = outcome {
            (block.start, block.layout, block.holding) = (start, layout, new);
        }
        block.check(was.size());
        block.fill();
        self.blocks.push(block);
    }

    pub fn free(&mut self, place: Place, number: usize) {
        let Some(at) = number.checked_rem(self.blocks.len()) else { return };
        let block = self.blocks.swap_remove(at);
        block.check(block.layout.size());
        // SAFETY: the block is live, and came from this source with this layout.
        unsafe {
            match &block.source {
                Source::Global { tagged } => {
                    self.global(*tagged).dealloc(block.start.as_ptr(), block.layout)
                }
                Source::Explicit { allocator, .. } => allocator.free(block.start, block.layout),
            }
        }
        self.replace(place, block.holding, Holding::NOTHING);
    }
}
