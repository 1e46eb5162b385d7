//! Charges and checkpoints that the table's thread could not settle without a lock.

use super::contexts::Own;
use super::fork_gate::Pass;
use super::node::{Failure, Test};
use super::peak::Delta;
use super::recall::{COOLDOWN, Recall};
use super::table::Slot;
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::bytes::{CAPACITY, saturated};
use crate::ledger::form::{Change, Event, Mode, ROOT, Refusal, State};
use crate::ledger::port::{Context, Platform};

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// See [`Form::charge`](crate::ledger::form::Form::charge).
    #[inline(always)]
    pub(super) fn charge_slowly(
        &self,
        context: Option<&Context>,
        change: &mut Change,
    ) -> Result<(), Refusal> {
        let test: Test = if change.mode == Mode::Forced { Test::Forced } else { Test::Refusable };
        let own: Option<Own<'_, T>> = self.own(context);
        let pass: Option<Pass<'_>> = own.is_none().then(|| self.pass_gate(context));
        match self.attempt(own, change, test) {
            Ok(()) => Ok(()),
            Err(failure) => self.resolve_charge(context, own, pass, change, test, failure),
        }
    }

    #[cold]
    fn resolve_charge(
        &self,
        context: Option<&Context>,
        own: Option<Own<'_, T>>,
        pass: Option<Pass<'_>>,
        change: &mut Change,
        test: Test,
        failure: Failure,
    ) -> Result<(), Refusal> {
        let pass: Pass<'_> = pass.unwrap_or_else(|| self.pass_gate(context));
        let outcome =
            Recall::new(self, &pass).resolve(failure, test, || self.attempt(own, change, test));
        outcome.map_err(|Failure { id, refusal, .. }| {
            if let Some((_, mut node)) = self.try_lock_node(id)
                // With no limit, the request is bad input that a count cannot hold.
                && (refusal.limit < CAPACITY || node.real_limit != 0)
            {
                node.count(Event::Refusal);
            }
            refusal
        })
    }

    /// Tries a change once. Without a table, the caller has passed the gate.
    #[inline(never)]
    fn attempt(
        &self,
        own: Option<Own<'_, T>>,
        change: &mut Change,
        test: Test,
    ) -> Result<(), Failure> {
        let Some(own) = own else {
            return self.apply_to_nodes(*change, change.id, test).unwrap_or_else(|| {
                change.redirect_to_root();
                self.apply_to_nodes(*change, ROOT, test).unwrap_or(Ok(()))
            });
        };
        self.with_leases(own, |leases| {
            let slot: Option<Slot> = leases.lease(change.id).or_else(|| {
                change.redirect_to_root();
                leases.lease(ROOT)
            });
            let Some(slot) = slot else { return Ok(()) };
            leases.propagate_all();
            leases.activate(slot);
            leases.apply(slot, &mut { *change }, test, Window::NONE)
        })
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
    /// thread has really taken.
    #[inline(never)]
    pub(super) fn validate(&self, context: Option<&Context>, id: u32) -> bool {
        let mut nothing: Change = Change::new(id, 0, Mode::Refusable);
        let Some(own) = self.own(context) else {
            let _pass: Pass<'_> = self.pass_gate(context);
            return matches!(self.apply_to_nodes(nothing, id, Test::Checkpoint), Some(Ok(())));
        };
        self.settle(own);
        self.with_leases(own, |leases| {
            let Some(slot) = leases.lease(id) else { return false };
            leases.propagate_all();
            // Work follows a checkpoint, so a checkpoint asks for a range too.
            if leases.apply(slot, &mut nothing, Test::Checkpoint, Window { up: 1, down: 0 }).is_ok()
            {
                return true;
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
    #[inline(never)]
    pub(super) fn publish(&self, own: Own<'_, T>, id: u32) {
        self.with_leases(own, |leases| leases.find(id).map(|slot| leases.publish(slot)));
        self.settle(own);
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
