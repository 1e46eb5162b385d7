//! Charges and checkpoints that the table's thread could not settle without a lock.

use super::contexts::Own;
use super::fork_gate::Pass;
use super::leases::Leases;
use super::node::{Failure, Test};
use super::peak::Delta;
use super::recall::COOLDOWN;
use super::table::Slot;
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::bytes::{CAPACITY, saturated};
use crate::ledger::form::{Change, Event, Mode, ROOT, Refusal, State};
use crate::ledger::port::{Context, Platform};

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// See [`Form::charge`](crate::ledger::form::Form::charge).
    #[inline(always)]
    pub(super) fn charge_slowly(&self, change: &mut Change) -> Result<(), Refusal> {
        let test: Test = if change.mode == Mode::Forced { Test::Forced } else { Test::Refusable };
        self.attempt(None, change, test)
            .or_else(|failure| self.resolve_charge(change, test, failure))
    }

    #[cold]
    fn resolve_charge(
        &self,
        change: &mut Change,
        test: Test,
        failure: Failure,
    ) -> Result<(), Refusal> {
        let outcome = self.resolve(failure, test, |pass| self.attempt(Some(pass), change, test));
        let Err(Failure { id, refusal, .. }) = outcome else { return Ok(()) };
        let count = || {
            if let Some((_, mut node)) = self.try_lock_node(id)
                // With no limit, the request is bad input that a count cannot hold.
                && (refusal.limit < CAPACITY || node.real_limit != 0)
            {
                node.count(Event::Refusal);
            }
        };
        self.platform.with_context(|context| self.guarded(context, None, |_| count()));
        Err(refusal)
    }

    /// Tries a change once.
    #[inline(never)]
    fn attempt(
        &self,
        pass: Option<&Pass<'_>>,
        change: &mut Change,
        test: Test,
    ) -> Result<(), Failure> {
        let apply = |leases: Option<&mut Leases<'_, P, D, T>>| {
            let Some(leases) = leases else {
                return self.apply_to_nodes(*change, change.id, test).unwrap_or_else(|| {
                    change.redirect_to_root();
                    self.apply_to_nodes(*change, ROOT, test).unwrap_or(Ok(()))
                });
            };
            let slot: Option<Slot> = leases.lease(change.id).or_else(|| {
                change.redirect_to_root();
                leases.lease(ROOT)
            });
            let Some(slot) = slot else { return Ok(()) };
            leases.propagate_all();
            leases.activate(slot);
            leases.apply(slot, &mut { *change }, test, Window::NONE)
        };
        self.platform.with_context(|context| self.guarded(context, pass, apply))
    }

    /// Makes a change from the tracker `id` upwards, with no lease. Returns `None` if that tracker has
    /// no node. As in a renewal, each node stays locked until all above have admitted the change.
    fn apply_to_nodes(
        &self,
        mut change: Change,
        id: u32,
        test: Test,
    ) -> Option<Result<(), Failure>> {
        let (_, mut node) = self.try_lock_node(id)?;
        change.arrive_at(id);
        let (used, reserved): (isize, isize) = change.used_and_reserved();
        let mut outcome: Result<(), Failure> = node.admit(used + reserved, test);
        if outcome.is_ok() && id != ROOT {
            outcome = self.apply_to_nodes(change, node.node.account.parent(), test)?;
        }
        Some(outcome.map(|()| {
            node.add(Delta::step(used));
            node.reserved += reserved;
        }))
    }

    /// Tries to validate the lease on `id`, and returns whether the tracker's path is calm. If the path
    /// is not, the context's leases on it are flushed, so that the checkpoint is judged by what this
    /// thread has really taken. The answer is also false if the context has yet to settle.
    #[inline(never)]
    pub(super) fn validate(&self, context: Option<&Context>, id: u32) -> bool {
        let mut nothing: Change = Change::new(id, 0, Mode::Refusable);
        self.guarded(context, None, |leases| {
            let Some(leases) = leases else {
                return matches!(self.apply_to_nodes(nothing, id, Test::Checkpoint), Some(Ok(())));
            };
            let Some(slot) = leases.lease(id) else { return false };
            leases.propagate_all();
            // Work follows a checkpoint, so a checkpoint asks for a range too.
            if leases.apply(slot, &mut nothing, Test::Checkpoint, Window { up: 1, down: 0 }).is_ok()
            {
                return !leases.state.has_overdrawn;
            }
            let mut next: Slot = slot;
            while let Some(slot) = next.some() {
                leases.publish(slot);
                next = leases[slot].parent;
            }
            false
        })
    }

    /// Flushes the lease of a scope that ends, so that another thread can take the work over (promise 6).
    /// Returns whether a late update has overdrawn a tracker.
    #[inline(never)]
    pub(super) fn publish(&self, own: Own<'_, T>, id: u32) -> bool {
        self.with_leases(own, |leases| {
            leases.find(id).inspect(|slot| leases.publish(*slot));
            leases.state.has_overdrawn
        })
    }

    /// See [`Form::usage_over_limit`](crate::ledger::form::Form::usage_over_limit).
    pub(super) fn excess_usage(&self, id: u32) -> Option<usize> {
        let account = &self.node(id).account;
        let limit: isize = Some(account.limit()).filter(|limit| *limit < CAPACITY)?;
        let is_certain: bool = self.with_node(id, |node| {
            node.held() <= limit || saturated(account.count()) - node.windows.down > limit
        });
        if !is_certain {
            self.with_recalled(id, |node| node.cooldown = COOLDOWN);
        }
        Some(account.used()).filter(|used| *used > limit as usize)
    }
}
