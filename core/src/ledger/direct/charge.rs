//! Charging and crediting. The caller of every method holds the ledger's lock.
//!
//! Figures are read without that lock, so no step takes a figure below both its old and its new value.

use core::iter;

use super::{Direct, Node, Record};
use crate::ledger::base::array::Array;
use crate::ledger::base::bytes::{CAPACITY, saturated};
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{Change, Mode, Phase, ROOT, Refusal, State};
use crate::ledger::port::Platform;

impl<D> Node<D> {
    /// What the tracker holds, as it is compared with a limit.
    #[inline(always)]
    pub(super) fn held(&self) -> isize {
        saturated(self.held.load(Relaxed))
    }

    #[inline(always)]
    fn hold(&self, bytes: isize) {
        self.held.store(self.held.load(Relaxed).wrapping_add(bytes), Relaxed);
    }
}

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Direct<P, D, R, N> {
    /// `id`, or the root's id if no node has that one.
    #[inline(always)]
    pub(super) fn known(&self, id: u32) -> u32 {
        if self.node(id).account.depth() == 0 { ROOT } else { id }
    }

    /// The ids and nodes from the [known](Self::known) tracker `id` up to the root.
    #[inline(always)]
    pub(super) fn path(&self, id: u32) -> impl Iterator<Item = (u32, &Node<D>)> {
        let mut next: Option<u32> = Some(id);
        iter::from_fn(move || {
            let (id, node): (u32, &Node<D>) = (next?, self.node(next?));
            next = (id != ROOT).then(|| node.account.parent());
            Some((id, node))
        })
    }

    /// Each node on the path of `change`, with the bytes that it gets.
    #[inline(always)]
    fn steps(&self, mut change: Change) -> impl Iterator<Item = (&Node<D>, isize)> {
        self.path(change.id).map(move |(id, node)| {
            change.arrive_at(id);
            (node, change.bytes)
        })
    }

    #[inline(never)]
    pub(super) fn apply(&self, change: &mut Change) -> Result<(), Refusal> {
        if self.known(change.id) == ROOT {
            change.redirect_to_root();
        }
        if matches!(change.phase, Phase::Immediate | Phase::Reserve) {
            self.hold(change)?;
        }
        match change.phase {
            Phase::Reserve => {}
            Phase::Abort => self.let_go(change, 0),
            Phase::Immediate | Phase::Commit => self.steps(*change).for_each(|(node, bytes)| {
                node.account.add(bytes);
                node.account.raise_peak(node.account.used());
            }),
        }
        Ok(())
    }

    /// Adds `change` to what each tracker holds, unless the change is refusable and does not fit.
    #[inline(always)]
    fn hold(&self, change: &Change) -> Result<(), Refusal> {
        for (node, requested) in self.steps(*change) {
            let (used, limit): (isize, isize) = (node.held(), node.account.limit());
            // A move adds nothing to the ancestors that it shares, so they do not refuse it.
            if requested > limit - used && requested > 0 {
                if change.mode == Mode::Refusable {
                    let depth: u8 = node.account.depth();
                    self.let_go(change, depth + 1);
                    // With no limit, the request is bad input that a count cannot hold.
                    if limit < CAPACITY {
                        node.account.count_refusal();
                    }
                    return Err(Refusal { depth, requested, used, limit });
                }
                if used <= limit {
                    node.account.count_overrun();
                }
            }
            node.hold(requested);
        }
        Ok(())
    }

    /// Takes `change` off what the trackers at `from_depth` and deeper hold.
    #[inline(never)]
    fn let_go(&self, change: &Change, from_depth: u8) {
        let steps = self.steps(*change).take_while(|(node, _)| node.account.depth() >= from_depth);
        steps.for_each(|(node, bytes)| node.hold(-bytes));
    }

    /// See [`Form::credit`](super::Form::credit).
    #[inline(never)]
    pub(super) fn subtract(&self, owner: u32, bytes: isize, until: u32) {
        let retired: Option<isize> = self.records.bytes_of_retired(owner);
        if bytes > retired.unwrap_or_else(|| self.node(self.known(owner)).held()) {
            let count: usize = self.impossible_credits.load(Relaxed);
            return self.impossible_credits.store(count.wrapping_add(1), Relaxed);
        }
        let mut id: u32 = self.known(self.records.credit_retired(owner, bytes));
        while id != until {
            let node: &Node<D> = self.node(id);
            node.hold(-bytes);
            node.account.add(-bytes);
            id = if id == ROOT { return } else { node.account.parent() };
        }
    }
}
