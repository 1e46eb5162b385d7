//! Building trackers, listing them, and taking back the nodes of those that are dropped (invariant 9).
//!
//! Many threads build and drop children of one parent, and none may have to wait for a thread that
//! was preempted with the parent's lock. So a new child joins its parent's *arrivals*, which takes no
//! lock, and whoever next needs the list of children moves the arrivals there. And a thread that
//! finds the parent locked *postpones* taking a dropped child's node back.

use core::mem::{replace, take};

use super::node::{LockedNode, Node};
use super::recall::Recall;
use super::table::Standing;
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::array::Array;
use crate::ledger::base::sync::{AcqRel, Acquire, AtomicIndex, Relaxed, Release, impl_empty};
use crate::ledger::base::text::Name;
use crate::ledger::form::{Account, ROOT, Settings, State};
use crate::ledger::port::{Context, KillsDeferred, Platform};

/// Up to this many dropped trackers that own bytes keep their nodes, and so their names in reports.
const NAMES_FOR_ANY: u32 = if cfg!(loom) { 0 } else { 2048 };
/// Beyond those, this many more do for each power of four of bytes. No tracker loses a name that it has
/// kept, so an old leak stays named, and a crowd of small owners cannot take a large owner's place.
const NAMES_FOR_A_SIZE: u32 = if cfg!(loom) { 0 } else { 32 };
const SIZES: usize = if cfg!(loom) { 1 } else { 20 };

/// How many dropped trackers keep their names: first of any size, and then for each size.
pub struct NameQuotas([AtomicIndex; 1 + SIZES]);
impl_empty!([] NameQuotas = Self(crate::ledger::base::sync::empty!()));

impl NameQuotas {
    /// Takes a place for a tracker that owns `bytes`. Returns one more than the quota's index, or 0.
    fn take(&self, bytes: usize) -> u8 {
        let size: usize = ((bytes | 1).ilog2() as usize / 2).min(SIZES - 1);
        let has_place = |(index, most): &(usize, u32)| {
            let add = |taken: u32| (taken < *most).then_some(taken + 1);
            self.0[*index].fetch_update(Relaxed, Relaxed, add).is_ok()
        };
        let quotas: [(usize, u32); 2] = [(0, NAMES_FOR_ANY), (1 + size, NAMES_FOR_A_SIZE)];
        quotas.iter().find(|quota| has_place(quota)).map_or(0, |(index, _)| *index as u8 + 1)
    }

    fn give_back(&self, quota: u8) {
        self.0
            .as_slice()
            .get(usize::from(quota).wrapping_sub(1))
            .map(|it| it.fetch_sub(1, Relaxed));
    }
}

impl<D> Node<D> {
    /// Adds a handle. Forgotten handles must not wrap the count, so past the middle of its range it sticks.
    #[inline(always)]
    pub fn add_handle(&self) {
        if self.handles.fetch_add(1, Relaxed) > usize::MAX / 2 {
            self.handles.store(usize::MAX / 4 * 3, Relaxed);
        }
    }

    /// Whether the tracker has no handle, and no child among its arrivals.
    #[inline(always)]
    fn is_abandoned(&self) -> bool {
        // Acquire: partner of the Release in `release_handle`. Whoever reuses the node comes after every
        // read of its name, and sees every child that was built through a handle.
        self.handles.load(Acquire) == 0 && self.arrivals.load(Relaxed) == 0
    }
}

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// See [`Form::build`](crate::ledger::form::Form::build). The caller may lock nodes.
    #[inline(always)]
    pub(super) fn add_child(
        &self,
        parent_id: u32,
        name: &str,
        settings: &Settings,
        prepare: impl FnOnce(&Account<D>),
    ) -> Option<u32> {
        let index: u32 = self.free_nodes.pop(|index| Some(&self.nodes.get_or_grow(index)?.next))?;
        let (parent, node): (&Node<D>, &Node<D>) = (self.node(parent_id), self.node_at(index));
        // A free with a stale tag may come upon the node at any time, and waits at this lock.
        let mut locked = self.lock_node(node);
        let Some(id) = self.take_id(index, parent_id, parent.account.depth() + 1) else {
            self.free_nodes.push(index, &node.next);
            return None;
        };
        node.id.store(id, Relaxed);
        node.account.start(parent_id, &parent.account, settings);
        node.totals.iter().for_each(|total| total.store(0, Relaxed));
        // SAFETY: the node was vacant, so no handle keeps its name borrowed.
        unsafe { node.name.replace(Name::of(name)) };
        locked.set_cap(settings.cap);
        (locked.cooldown, locked.is_overdrawn) = (0, false);
        prepare(&node.account);
        // Release: partner of the Acquire in `add_handle_if_any`.
        node.handles.store(1, Release);
        // AcqRel: partner of the swap in `admit_arrivals`. Either a walk finds the whole node, or this
        // thread sees the cancellation that came before the walk.
        _ = parent.arrivals.fetch_update(AcqRel, Relaxed, |older| {
            node.next.store(older, Relaxed);
            Some(index)
        });
        // A kernel masks interrupts while it admits arrivals, so they must not pile up. Nor is the
        // holder of a lock ever preempted there.
        if !T::GROWS {
            self.admit_arrivals(&mut self.lock_node(parent));
        }
        Some(id)
    }

    /// Adds a handle on the tracker that now has the node of `id`, if that tracker has one, and returns its id.
    #[inline]
    pub(super) fn add_handle_if_any(&self, id: u32) -> u32 {
        let node: &Node<D> = self.node(id);
        let add = |handles: usize| (handles > 0).then(|| (handles + 1).min(usize::MAX / 4 * 3));
        // Acquire: partner of the Release in `add_child`.
        node.handles.fetch_update(Acquire, Relaxed, add).map_or(ROOT, |_| node.id.load(Relaxed))
    }

    #[inline(always)]
    pub(super) fn release_handle(&self, context: Option<&Context>, id: u32) {
        let index: u32 = self.node_index(id);
        // Release: partner of the Acquire in `is_abandoned`.
        if self.node_at(index).handles.fetch_sub(1, Release) == 1 {
            self.drop_tracker(context, id, index);
        }
    }

    /// Follows the release of a tracker's last handle. By now the node may have another tracker, which
    /// does no harm, since a review looks at the handles again.
    #[inline(never)]
    fn drop_tracker(&self, context: Option<&Context>, id: u32, index: u32) {
        self.guarded(context, None, |leases| {
            let node = || self.lock_node(self.node_at(index));
            let Some(leases) = leases else { return self.review(index, node(), None) };
            // Each drop postpones one node at most, so two turns keep the chain short.
            _ = self.resume_postponed(&mut leases.state.postponed, true)
                && self.resume_postponed(&mut leases.state.postponed, true);
            match leases.find(id) {
                Some(slot) => leases.end(slot),
                None => self.review(index, node(), Some(&mut leases.state.postponed)),
            }
        });
    }

    /// Moves a locked node's arrivals to the front of its list of children, newest first.
    fn admit_arrivals(&self, parent: &mut LockedNode<'_, P, D, T>) {
        // AcqRel: partner of the update in `add_child`.
        let newest: u32 = parent.node.arrivals.swap(0, AcqRel);
        if newest == 0 {
            return;
        }
        let (mut newer, mut at): (u32, u32) = (0, newest);
        while at != 0 {
            self.node_at(at).previous.store(newer, Relaxed);
            (newer, at) = (at, self.node_at(at).next.load(Relaxed));
        }
        let listed: u32 = replace(&mut parent.first_child, newest);
        self.node_at(newer).next.store(listed, Relaxed);
        if listed != 0 {
            self.node_at(listed).previous.store(newer, Relaxed);
        }
    }

    /// See [`Form::next_child`](crate::ledger::form::Form::next_child). The caller may lock nodes.
    pub(super) fn child_after(&self, parent: u32, after: Option<u32>) -> Option<u32> {
        let mut parent = self.lock_node(self.node(parent));
        let index: u32 = match after {
            Some(after) => self.node(after).next.load(Relaxed),
            None => {
                self.admit_arrivals(&mut parent);
                parent.first_child
            }
        };
        let child: &Node<D> = self.node_at(Some(index).filter(|index| *index != 0)?);
        // `vacate` reads the handles under the parent's lock, so the child now stays.
        child.add_handle();
        Some(child.id.load(Relaxed))
    }

    /// Takes a node back if its tracker is dropped and no longer needs the node, and then likewise its
    /// ancestors' nodes. With `postponed`, the thread's chain of nodes, it waits for no parent's lock.
    #[inline(always)]
    pub(super) fn review(
        &self,
        index: u32,
        node: LockedNode<'_, P, D, T>,
        postponed: Option<&mut u32>,
    ) {
        if index != 0 && node.node.handles.load(Relaxed) == 0 {
            self.review_dropped(index, node, postponed, false);
        }
    }

    #[inline(never)]
    fn review_dropped<'l>(
        &'l self,
        mut index: u32,
        mut node: LockedNode<'l, P, D, T>,
        mut postponed: Option<&mut u32>,
        mut must_retire: bool,
    ) {
        while node.node.account.depth() > 0 && node.node.handles.load(Relaxed) == 0 {
            let account: &Account<D> = &node.node.account;
            account.is_dropped.store(true, Relaxed);
            let is_in_use: bool =
                node.leases | node.recalls | node.first_child != 0 || node.reserved != 0;
            if is_in_use
                || !node.node.is_abandoned()
                || self.keeps_node(&mut node, take(&mut must_retire))
            {
                return;
            }
            let parent_index: u32 = self.node_index(account.parent());
            let above: &Node<D> = self.node_at(parent_index);
            let state = match postponed.as_deref_mut().filter(|_| T::GROWS) {
                None => above.state.lock(P::relax),
                Some(first) => {
                    let Some(state) = above.state.try_lock() else {
                        node.node.add_handle();
                        return node.next_postponed = replace(first, index);
                    };
                    state
                }
            };
            let mut parent = LockedNode { ledger: self, node: above, state };
            // A walk may have taken a handle just before the parent was locked.
            if !node.node.is_abandoned() {
                return;
            }
            self.vacate(index, node, &mut parent);
            (index, node) = (parent_index, parent);
        }
    }

    /// Whether a dropped tracker keeps its node for the sake of the bytes that it owns.
    fn keeps_node(&self, node: &mut LockedNode<'_, P, D, T>, must_retire: bool) -> bool {
        let bytes: usize = node.node.account.used();
        if bytes > 0 && T::GROWS && node.name_quota == 0 {
            node.name_quota = self.name_quotas.take(bytes);
        }
        let keeps_name: bool = if T::GROWS { node.name_quota != 0 } else { !must_retire };
        // A count that has wrapped, as on a 32-bit target, would not fit a record.
        bytes > 0 && (keeps_name || bytes > isize::MAX as usize)
    }

    /// Takes a node out of the tree, and retires its tracker if that still owns bytes.
    fn vacate(
        &self,
        index: u32,
        mut locked: LockedNode<'_, P, D, T>,
        parent: &mut LockedNode<'_, P, D, T>,
    ) {
        let node: &Node<D> = locked.node;
        self.admit_arrivals(parent);
        let (newer, older): (u32, u32) = (node.previous.load(Relaxed), node.next.load(Relaxed));
        match newer {
            0 => parent.first_child = older,
            _ => self.node_at(newer).next.store(older, Relaxed),
        }
        if older != 0 {
            self.node_at(older).previous.store(newer, Relaxed);
        }
        match node.account.used() {
            0 => self.free_id(node.id.load(Relaxed)),
            bytes => self.retire(node.id.load(Relaxed), node.account.parent(), bytes),
        }
        self.name_quotas.give_back(take(&mut locked.name_quota));
        node.id.store(0, Relaxed);
        node.account.vacate();
        drop(locked);
        self.free_nodes.push(index, &node.next);
    }

    /// Reviews the node that was postponed last. Returns whether there was one.
    pub(super) fn resume_postponed(&self, postponed: &mut u32, may_postpone: bool) -> bool {
        let Some(index) = Some(*postponed).filter(|index| *index != 0) else { return false };
        let node = self.lock_node(self.node_at(index));
        *postponed = node.next_postponed;
        node.node.handles.fetch_sub(1, Relaxed);
        self.review(index, node, may_postpone.then_some(postponed));
        true
    }

    /// Takes back the node at `index` in a full table, if its tracker is dropped. An idle CPU may have
    /// a lease on that tracker, and only that CPU can end the lease. So the lease is recalled, and
    /// then *detached*: it leaves the node's holders, and no longer keeps the node.
    pub(super) fn reclaim_node(&self, index: u32, may_retire: bool) {
        let node: &Node<D> = self.node_at(index);
        let is_dropped =
            |locked: &LockedNode<'_, P, D, T>| node.is_abandoned() && locked.first_child == 0;
        // The recall must come after every charge that was made through a handle.
        if !node.is_abandoned() {
            return;
        }
        let _deferred = KillsDeferred::on(&self.platform);
        let (id, pass) = (node.id.load(Relaxed), self.enter_gate());
        if id != ROOT {
            let mut recall: Recall<'_, P, D, T> = Recall::new(self, &pass);
            if recall
                .close_leases(id, |locked| core::ptr::eq(locked.node, node) && is_dropped(locked))
                == Some(true)
            {
                self.visit_holders(index, |leases, slot| {
                    let mut locked = leases.lock_node(slot);
                    if leases[slot].standing == Standing::Recalled && is_dropped(&locked) {
                        locked.replace_window(leases[slot].window.after_recall(), Window::NONE);
                        leases.remove_holder(slot, &mut locked);
                        leases[slot].standing = Standing::Detached;
                    }
                });
            }
        }
        let must_retire: bool = may_retire && self.has_free_id();
        self.platform
            .with_context(|_| self.review_dropped(index, self.lock_node(node), None, must_retire));
    }
}
