//! The seam: the one way by which a feature reaches into the ledger.
//!
//! A feature keeps its state in the storage that the seam gives it, hears of the events below, and
//! acts through [`Tracker`] and [`Ledger`]. Every call is made with no lock held, unless it says
//! otherwise. `crate::features` implements the seam, and passes each call on to the features that
//! are built.

use core::task::{Poll, Waker};

use super::base::error::{Error, Grounds};
use super::base::sync::Empty;
use super::form::{Change, Form, Refusal, State};
use super::port::{OwnerStore, Platform};
use super::tracker::{Ledger, Tracker};

/// Which form a ledger has, and where its allocators keep owners.
pub trait Shape: Sized + 'static {
    type Form<P: Platform, D: State>: Form<P, D>;

    /// The width of the tag at the end of a block.
    const TAG_BYTES: usize;

    /// Keeps the owners of large blocks, so that a tag does not push them into the next size class.
    type LargeOwners: LargeOwners;
}

/// A store for the owners of all blocks from some size up.
pub trait LargeOwners: OwnerStore + Empty + Sync {
    /// The least size of a block in the store. Every smaller block carries a tag.
    const LEAST_BLOCK: usize;

    /// The memory that the store takes outside its own value.
    fn mapped_bytes(&self) -> usize;
}

/// What the features above the ledger store, and what they hear of.
pub trait Seam: Shape {
    /// What a builder collects for the features.
    type Settings: Default;
    /// What each tracker stores for the features.
    type TrackerState: State;
    /// What the ledger stores for the features.
    type LedgerState: Empty + Sync;
    /// What one waiting checkpoint remembers, such as when it began to wait.
    type Patience: Default;

    /// Whether [`Self::allocated`] may mark blocks, and may set the context's countdown.
    const HEARS_OF_BLOCKS: bool;
    /// Whether [`Self::overrun`] may be called. If not, the code that leads to it is left out.
    const INTERCEPTS: bool;

    /// The memory that counts as the ledger's own, though the ledger does not hold it.
    fn overhead() -> usize;

    /// A tracker is being built, and its `state` still has what the last tracker in its place left.
    /// Nobody can find the new tracker yet, and a lock is held.
    fn prepare(
        ledger: &Self::LedgerState,
        state: &Self::TrackerState,
        parent: &Self::TrackerState,
        settings: &Self::Settings,
    );

    /// A tracker has been built. If this fails, the tracker is dropped again.
    fn built<P: Platform>(tracker: &Tracker<'_, P, Self>) -> Result<(), Error>;

    /// A checkpoint of the tracker `id`, which may be stale, has found every tracker on its path calm.
    /// Returns whether the checkpoint may pass at once.
    fn is_calm<P: Platform>(ledger: &Ledger<P, Self>, id: u32) -> bool;

    /// Decides a checkpoint that is not calm, whose tracker is not cancelled. `Pending` means that the
    /// caller must ask again: a thread has slept a moment, and a future will be woken soon.
    fn judge<P: Platform>(
        tracker: &Tracker<'_, P, Self>,
        caller: Caller<'_>,
        patience: &mut Self::Patience,
    ) -> Poll<Result<(), Error>>;

    /// A limit has refused a program's own charge of `bytes` to `tracker`, outside any allocator.
    /// Returns whether room has been made for it since.
    fn make_room<P: Platform>(tracker: &Tracker<'_, P, Self>, bytes: usize) -> bool;

    /// Looks again at a tracker that was stopped for a shortage.
    fn review_stop<P: Platform>(tracker: &Tracker<'_, P, Self>) -> Review;

    /// What a tracker would have held when [`Self::overrun`] last kept a request off it, or 0.
    fn last_wanted(state: &Self::TrackerState) -> usize;

    /// May refuse a refusable charge before the limits are asked. It runs inside `with_context`.
    fn veto<P: Platform>(ledger: &Ledger<P, Self>, change: &Change) -> Option<Refusal>;

    /// Decides a forced request for the tracker `id` that does not fit, where such requests are
    /// intercepted. Nothing has been charged, and what this call allocates is forced. If the allocator
    /// `is_wrapped`, its wrapper can serve the request after a null.
    fn overrun<P: Platform>(
        ledger: &Ledger<P, Self>,
        id: u32,
        refusal: Refusal,
        is_wrapped: bool,
    ) -> Remedy;

    /// A block has been allocated or resized, other than by the fast path.
    fn allocated<P: Platform>(ledger: &Ledger<P, Self>, block: &Block) -> Heard;

    /// Whether [`Self::freed`] is wanted now for the blocks of an allocator that cannot mark.
    fn hears_frees<P: Platform>(ledger: &Ledger<P, Self>) -> bool;

    /// A block is about to be freed or resized. Either [`Self::allocated`] asked to mark the block, or
    /// its allocator has no room for a mark and so reports every block.
    fn freed<P: Platform>(ledger: &Ledger<P, Self>, address: usize, size: usize, is_marked: bool);
}

/// Who has reached a checkpoint, and so how the checkpoint can wait.
#[derive(Clone, Copy)]
pub enum Caller<'w> {
    /// Code that called `checkpoint`. It may not sleep inside a future's poll.
    Thread { may_sleep: bool },
    /// A future under `run` that has never been polled.
    FirstPoll(&'w Waker),
    /// Such a future, before a later poll.
    BeforePoll(&'w Waker),
    /// Such a future, after a poll that was pending.
    AfterPoll(&'w Waker),
    /// A future under `run_strict` that is ready. It cannot wait.
    Completed,
}

/// Whether a stop for a shortage still holds.
pub enum Review {
    /// The tracker may run again.
    Ended,
    /// The stop holds, and this is why the tracker was chosen, if that is known.
    Holds(Option<Grounds>),
}

/// What becomes of a forced request that does not fit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Try the request again, now that the port has freed memory or slept. If the request still
    /// does not fit, the port is asked again.
    Retry,
    /// Grant and count the request, past the limit.
    Force,
    /// Fail the request. Rust's infallible collections then call `handle_alloc_error`.
    Null,
}

/// A live block, as [`Seam::allocated`] is shown it.
pub struct Block {
    pub owner: u32,
    pub address: usize,
    /// The block's size class.
    pub size: usize,
    /// What the block has just added to its owner, or 0 if it only shrank or stayed as it was.
    pub growth: usize,
    /// Whether the allocator can mark the block, and so tell at its free that it was picked.
    pub can_mark: bool,
}

/// The answer of [`Seam::allocated`].
#[derive(Clone, Copy, Default)]
pub struct Heard {
    /// The block's free must be heard of.
    pub marks_block: bool,
    /// The next block must be heard of too, whatever the countdown says.
    pub wants_next: bool,
    /// The context's countdown has been set, and says which block must be heard of next.
    pub counts_down: bool,
}
