//! A tracker's shared figures, and what those figures alone can decide.

use core::ops::{Deref, DerefMut};

use super::peak::Delta;
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::array::{Array, Zeroed};
use crate::ledger::base::bytes::{CAPACITY, reported, saturated};
use crate::ledger::base::sync::{
    AtomicIndex, AtomicU32, AtomicUsize, Guard, Lock, Relaxed, Shared, impl_empty,
};
use crate::ledger::base::text::Name;
use crate::ledger::form::{Account, Event, MAX_DEPTH, Refusal, State};
use crate::ledger::port::Platform;

/// The most that one thread defers for a tracker, unless the tracker sets its own cap.
pub const DEFAULT_CAP: isize = 4 << 20;

/// A node's totals are indexed by [`Event`], and this index follows those.
pub const FORCED_PAST_LIMIT: usize = 4;

/// One tracker. The root's node has the index 0, which in a link stands for none.
#[repr(C, align(64))]
pub struct Node<D> {
    pub state: Lock<NodeState>,
    pub handles: AtomicUsize,
    /// The tracker's id, or 0 in a vacant node. It is written under the lock.
    pub id: AtomicU32,
    /// The newest of the children that are not yet in the [list](NodeState::first_child).
    pub arrivals: AtomicIndex,
    /// The next older sibling, in either list. A vacant node has the next vacant one here.
    pub next: AtomicIndex,
    /// The next newer sibling in the parent's list. Both links are under the parent's lock there.
    pub previous: AtomicU32,
    pub account: Account<D>,
    /// The events at and beneath the tracker. Each is added to every ancestor as it happens.
    pub totals: [AtomicUsize; 5],
    pub name: Shared<Name>,
}
impl_empty!([D: State] Node<D> { state, handles, id, arrivals, next, previous, account, totals, name });

// SAFETY: every field is an integer, a flag, a raw pointer, an unlocked spin lock, an array of bytes
// or a `State`, and starts as 0.
unsafe impl<D: State> Zeroed for Node<D> {}

/// What a node's lock guards, besides its account.
#[repr(C)]
pub struct NodeState {
    /// The sum of the leases' windows (invariant 3).
    pub windows: Window,
    /// The bytes granted to blocks that the backend has yet to supply.
    pub reserved: isize,
    /// One more than the tracker's own cap, or 0 for the default.
    pub cap: isize,
    /// [`CAPACITY`] less a second limit, which only refusable charges heed. Only the root has one.
    pub real_limit: isize,
    pub leases: u32,
    pub first_holder: u32,
    /// A count that rises whenever a lease's window changes, or a recall finds a late update.
    pub version: u32,
    /// How many recalls are under way. Meanwhile the node gives no window and validates no lease.
    pub recalls: u32,
    /// How many more renewals get no window either. See [`COOLDOWN`](super::recall::COOLDOWN).
    pub cooldown: u16,
    /// See invariant 4.
    pub is_overdrawn: bool,
    /// One more than the quota under which a dropped tracker keeps its name, or 0.
    pub name_quota: u8,
    /// The newest child that is not among the node's arrivals.
    pub first_child: u32,
    /// The next node that the same thread has put off retiring.
    pub next_postponed: u32,
}
impl_empty!([] NodeState {
    windows, reserved, cap, real_limit, leases, first_holder, version, recalls, cooldown,
    is_overdrawn, name_quota, first_child, next_postponed
});

/// What a change must pass at a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Test {
    /// The change is always made. But before it takes the node past its limit, a recall must mark the
    /// node as overdrawn (invariant 4).
    Forced,
    /// The charge must fit under the limit.
    Refusable,
    /// The tracker must be calm, and must hold no more than its limit.
    Checkpoint,
    /// The change is a free, and must not be of more than the tracker holds.
    Credit,
}

/// Why a change was not made.
#[derive(Clone, Copy)]
pub struct Failure {
    /// The tracker that did not admit the change.
    pub id: u32,
    pub refusal: Refusal,
    /// `None` if the failure is certain. Otherwise a recall must decide, and this is the
    /// [version](NodeState::version) that the node had at the failure.
    pub doubt: Option<u32>,
}

pub struct LockedNode<'l, P, D: State, T: Tables> {
    pub ledger: &'l Leased<P, D, T>,
    pub node: &'l Node<D>,
    pub state: Guard<'l, NodeState>,
}

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    #[inline(always)]
    pub(super) fn node_at(&self, index: u32) -> &Node<D> {
        self.nodes.get(index).unwrap_or_else(|| self.nodes.first())
    }

    /// The node of the tracker `id`, or the root's if that tracker has none.
    #[inline(always)]
    pub(super) fn node(&self, id: u32) -> &Node<D> {
        self.node_at(self.node_index(id))
    }

    #[inline(always)]
    pub(super) fn lock_node<'l>(&'l self, node: &'l Node<D>) -> LockedNode<'l, P, D, T> {
        LockedNode { ledger: self, node, state: node.state.lock(P::relax) }
    }

    /// Adds to one of the totals of a node that the caller keeps, and of its ancestors.
    #[cold]
    pub(super) fn add_to_totals<'l>(&'l self, mut node: &'l Node<D>, which: usize, events: usize) {
        for _ in 0..=MAX_DEPTH {
            let add = |sum: usize| Some(sum.saturating_add(events));
            node.totals
                .as_slice()
                .get(which)
                .map(|total| total.fetch_update(Relaxed, Relaxed, add));
            if node.account.depth() == 0 {
                return;
            }
            node = self.node(node.account.parent());
        }
    }
}

/// The arithmetic wraps, since nothing here may panic (promise 7).
impl<P: Platform, D: State, T: Tables> LockedNode<'_, P, D, T> {
    /// The usage plus the reservations: the least that the tracker holds once every lease is recalled.
    #[inline(always)]
    fn taken(&self) -> isize {
        saturated(self.node.account.count().wrapping_add(self.reserved))
    }

    /// See invariant 3.
    #[inline(always)]
    pub fn held(&self) -> isize {
        self.taken().saturating_add(self.windows.up)
    }

    /// What is left under the limit if every lease spends its whole window.
    #[inline(always)]
    pub fn room(&self) -> isize {
        self.node.account.limit().min(CAPACITY - self.real_limit).wrapping_sub(self.held())
    }

    /// The most that one lease may defer, in either direction (promise 5).
    #[inline(always)]
    pub fn cap(&self) -> isize {
        if self.cap == 0 { DEFAULT_CAP.min(self.node.account.limit() >> 4) } else { self.cap - 1 }
    }

    pub fn set_cap(&mut self, cap: Option<usize>) {
        // The greatest cap keeps a lease's arithmetic inside the range above `CAPACITY`.
        self.cap = cap.map_or(0, |cap| cap.min(isize::MAX as usize >> 8) as isize + 1);
    }

    /// Adds to the usage. This is the only step that raises a peak.
    #[inline(always)]
    pub fn add(&mut self, delta: Delta) {
        let account: &Account<D> = &self.node.account;
        let before: isize = account.count();
        account.add(delta.net);
        if delta.has_charge() {
            let top: usize = reported(before.wrapping_add(delta.high));
            account.raise_peak(top);
            if self.is_overdrawn {
                let past: usize =
                    top.saturating_sub(reported(before).max(account.limit() as usize));
                (past > 0).then(|| self.ledger.add_to_totals(self.node, FORCED_PAST_LIMIT, past));
            }
        }
    }

    /// Notes that a lease's window was `old`, and is now `new`.
    #[inline(always)]
    pub fn replace_window(&mut self, old: Window, new: Window) {
        self.windows += new - old;
        self.version = self.version.wrapping_add(u32::from(old.width() | new.width() != 0));
    }

    /// Whether *held* may change by `bytes` at this node.
    #[inline(always)]
    pub fn admit(&mut self, bytes: isize, test: Test) -> Result<(), Failure> {
        let room: isize = self.room();
        if self.is_overdrawn && self.recalls == 0 && room >= bytes.max(0) {
            self.is_overdrawn = false;
        }
        let is_admitted: bool = match test {
            Test::Forced => bytes <= room.max(0) || self.is_overdrawn,
            Test::Refusable => bytes <= room.max(0),
            Test::Checkpoint => room >= 0 && self.node.account.is_calm(),
            Test::Credit => -bytes <= self.held(),
        };
        if is_admitted { Ok(()) } else { Err(self.failure(bytes, test)) }
    }

    #[cold]
    fn failure(&self, requested: isize, test: Test) -> Failure {
        let account: &Account<D> = &self.node.account;
        let (depth, used, limit) = (account.depth(), self.taken().max(0), account.limit());
        let most_room: isize = self.room().saturating_add(self.windows.width());
        let is_certain: bool = test == Test::Refusable && requested > most_room;
        let (id, doubt) = (self.node.id.load(Relaxed), (!is_certain).then_some(self.version));
        Failure { id, refusal: Refusal { depth, requested, used, limit }, doubt }
    }

    /// Marks the node as overdrawn, if `bytes` more do not fit. The caller is recalling its leases.
    pub fn overdraw(&mut self, bytes: isize) {
        if !self.is_overdrawn && bytes > self.room() {
            self.is_overdrawn = true;
            let limit: isize = self.node.account.limit();
            if limit < CAPACITY && bytes > limit.wrapping_sub(self.taken()) {
                self.count(Event::Overrun);
            }
        }
    }

    pub fn count(&mut self, event: Event) {
        match event {
            Event::Refusal => self.node.account.count_refusal(),
            Event::Overrun => self.node.account.count_overrun(),
            Event::Cancellation | Event::FailedCheckpoint => {}
        }
        self.ledger.add_to_totals(self.node, event as usize, 1);
    }

    /// Once *held* has changed by `bytes`: the most that a lease may add to its `window`, and whether
    /// the lease may be validated.
    #[inline(always)]
    pub fn offer(&mut self, bytes: isize, window: Window) -> (Window, bool) {
        if self.recalls > 0 || self.cooldown > 0 {
            self.cooldown = self.cooldown.saturating_sub(1);
            return (Window::NONE, false);
        }
        let (room, cap): (isize, isize) = (self.room().saturating_sub(bytes), self.cap());
        // Within the limit each lease gets a share of the room. Past the limit, room means nothing.
        let share: isize = room.max(0) >> (2 + (self.leases | 1).ilog2()).min(isize::BITS - 1);
        let up: isize = if self.is_overdrawn { cap } else { share };
        // No more can be freed than is held. So leases on small trackers borrow little.
        let down: isize = self.held().saturating_add(bytes.max(0)).max(0);
        let within_cap = Window { up: (cap - window.up).max(0), down: (cap - window.down).max(0) };
        let may_validate: bool = room >= 0 && !self.is_overdrawn && self.node.account.is_calm();
        (within_cap.min(Window { up, down }), may_validate)
    }
}

impl<P, D: State, T: Tables> Deref for LockedNode<'_, P, D, T> {
    type Target = NodeState;

    #[inline(always)]
    fn deref(&self) -> &NodeState {
        &self.state
    }
}

impl<P, D: State, T: Tables> DerefMut for LockedNode<'_, P, D, T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut NodeState {
        &mut self.state
    }
}
