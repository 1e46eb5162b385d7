//! Frees that could not be deferred. The caller has no handle, so the owner may be retired meanwhile.

use super::contexts::Own;
use super::fork_gate::Pass;
use super::leases::Leases;
use super::node::{Failure, Test};
use super::peak::Delta;
use super::records::Credited;
use super::table::Slot;
use super::window::Window;
use super::{Leased, Tables};
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{Change, MAX_DEPTH, Mode, NOBODY, ROOT, State};
use crate::ledger::port::Platform;

/// In a full table, one in this many frees that find no lease evicts a lease.
const MISSES_PER_EVICTION: u8 = 32;

/// A free opens a lease on a dropped tracker only if about this many more such frees may follow.
const FREES_WORTH_A_LEASE: isize = 32;

/// A free on its way up from its owner.
#[derive(Clone, Copy)]
struct Credit {
    id: u32,
    bytes: isize,
    /// The ancestor that is not to be credited, or [`NOBODY`].
    until: u32,
    /// [`Test::Credit`] at the owner, and [`Test::Forced`] above.
    test: Test,
}

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// See [`Form::credit`](crate::ledger::form::Form::credit).
    #[inline(always)]
    pub(super) fn credit_slowly(&self, owner: u32, bytes: isize, until: u32) {
        let credit: Credit = Credit { id: owner, bytes, until, test: Test::Credit };
        if let Err(failure) = self.attempt_credit(None, credit) {
            self.resolve_credit(credit, failure);
        }
    }

    /// Climbs one tracker at a time, until it reaches a tracker that the context has a lease on. Only
    /// the owner can fail a credit, so after a failure nothing has changed.
    #[inline(never)]
    fn attempt_credit(&self, pass: Option<&Pass<'_>>, mut credit: Credit) -> Result<(), Failure> {
        let Credit { id: owner, bytes, until, .. } = credit;
        self.platform.with_context(|context| {
            // Each tracker takes two turns if it is retired meanwhile. Wrong credits can make a circle.
            for _ in 0..2 * (MAX_DEPTH + 1) {
                match self.credit_retired(credit.id, bytes) {
                    Credited::Nothing => {}
                    Credited::UpTo(id) => credit = Credit { id, test: Test::Forced, ..credit },
                    Credited::Impossible => {
                        self.count_impossible_credit();
                        break;
                    }
                }
                let may_defer: bool = until == NOBODY && credit.id != owner;
                let defer = |(_, table): Own<'_, T>| table.defer_credit(credit.id, bytes);
                if credit.id == until
                    || may_defer && self.own_already(context).and_then(defer).is_some()
                {
                    break;
                }
                match self.guarded(context, pass, |leases| self.credit_node(leases, credit))? {
                    Some(next) => credit = next,
                    None => break,
                }
            }
            Ok(())
        })
    }

    /// Credits one tracker's node, or its lease and so all its ancestors. Returns what is left to do.
    #[inline(always)]
    fn credit_node(
        &self,
        mut leases: Option<&mut Leases<'_, P, D, T>>,
        credit: Credit,
    ) -> Result<Option<Credit>, Failure> {
        let Credit { id, bytes, until, test } = credit;
        if let Some(leases) = &mut leases
            && (leases.find(id).is_some() || leases.deserves_lease(id, bytes))
            && let Some(slot) = leases.lease(id)
        {
            if let Some(active) = leases.table.active().some() {
                leases.propagate(active);
            }
            let mut change =
                Change { moved: -bytes, common: until, ..Change::new(id, -bytes, Mode::Forced) };
            return leases.apply(slot, &mut change, test, Window::NONE).map(|()| None);
        }
        let Some((index, mut node)) = self.try_lock_node(id) else {
            // An id that no tracker has stands for the root.
            return Ok(Some(Credit { id: if self.is_retired(id) { id } else { ROOT }, ..credit }));
        };
        node.admit(-bytes, test)?;
        node.add(Delta::step(-bytes));
        let above: Credit = Credit { id: node.node.account.parent(), test: Test::Forced, ..credit };
        self.review(index, node, leases.map(|leases| &mut leases.state.postponed));
        Ok((id != ROOT).then_some(above))
    }

    /// A free of more than *held* may be of a block whose charge was a late update. A recall tells.
    #[cold]
    fn resolve_credit(&self, credit: Credit, failure: Failure) {
        let retry = |pass: &Pass<'_>| self.attempt_credit(Some(pass), credit);
        if self.resolve(failure, Test::Credit, retry).is_err() {
            self.count_impossible_credit();
        }
    }

    #[cold]
    fn count_impossible_credit(&self) {
        self.impossible_credits.fetch_add(1, Relaxed);
    }
}

impl<P: Platform, D: State, T: Tables> Leases<'_, P, D, T> {
    /// Whether a free of `bytes` should open a lease on `owner`, and not credit its node alone.
    fn deserves_lease(&mut self, owner: u32, bytes: isize) -> bool {
        let node = self.ledger.node(owner);
        let is_dropped: bool = node.account.is_dropped.load(Relaxed);
        if is_dropped && node.account.count() / FREES_WORTH_A_LEASE < bytes {
            return false;
        }
        self.state.misses = (self.state.misses + 1) % MISSES_PER_EVICTION;
        owner == ROOT || self.has_free_slot(Slot::NONE) || self.state.misses == 0
    }
}
