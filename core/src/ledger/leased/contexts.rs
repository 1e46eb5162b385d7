//! A context's table: taking one, working under its lock, and giving it back.

use core::mem::{size_of_val, take};
use core::ptr;

use super::fork_gate::Pass;
use super::leases::Leases;
use super::table::{Slot, Table};
use super::{Leased, Tables};
use crate::ledger::base::array::Array;
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::State;
use crate::ledger::port::{Context, Platform, ScopeState};

/// A context and its table.
pub type Own<'l, T> = (&'l Context, &'l Table<T>);

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// The context's table, if it has one.
    #[inline(always)]
    pub(super) fn table_of(&self, context: &Context) -> Option<&Table<T>> {
        // SAFETY: a context serves one ledger, and only `claim_table` stores the key.
        context.table.get().map(|key| unsafe { self.tables.by_key(key) })
    }

    /// The context and its table, which the context takes now if it may. A context without a table
    /// defers nothing, as in early boot and while a thread ends.
    #[inline(always)]
    pub(super) fn own<'l>(&'l self, context: Option<&'l Context>) -> Option<Own<'l, T>> {
        let context: &Context = context?;
        Some((context, self.table_of(context).or_else(|| self.claim_table(context))?))
    }

    /// The context and its table, if the context has taken one.
    #[inline(always)]
    pub(super) fn own_already<'l>(&'l self, context: Option<&'l Context>) -> Option<Own<'l, T>> {
        Some((context?, self.table_of(context?)?))
    }

    #[cold]
    fn claim_table(&self, context: &Context) -> Option<&Table<T>> {
        if context.has_asked_for_table.replace(true) {
            return None;
        }
        // The port may allocate, and those blocks are the root's.
        let quiet: ScopeState =
            ScopeState::ROOT.with(ScopeState::REFUSALS_OFF | ScopeState::UNOBSERVED);
        let scope: ScopeState = context.scope.replace(quiet);
        let is_adopted: bool = self.platform.adopt_context();
        context.scope.set(scope);
        context.has_asked_for_table.set(is_adopted);

        let _pass: Pass<'_> = is_adopted.then(|| self.pass_gate(Some(context)))?;
        // A holder's link has room for only so many tables.
        let table_at = |number: u32| {
            number.checked_mul(T::SLOTS as u32).and_then(|_| self.tables.get_or_grow(number - 1))
        };
        let number: u32 = self.free_tables.pop(|number| Some(&table_at(number)?.next_free))?;
        let table: &Table<T> = table_at(number)?;
        self.lock_table(table, Some(context)).state.number = number;
        context.table.set(Some(self.tables.key(table)));
        Some(table)
    }

    /// Ends a table's leases, and frees the table. Its context uses it no more, and the caller has a `Pass`.
    /// Returns whether a late update had overdrawn a tracker, for which the caller must recall the root.
    #[must_use]
    pub(super) fn release_table(&self, table: &Table<T>) -> bool {
        let mut leases: Leases<'_, P, D, T> = self.lock_table(table, None);
        leases.end_recalled();
        leases.clear();
        while self.resume_postponed(&mut leases.state.postponed, false) {}
        let (number, has_overdrawn) =
            (take(&mut leases.state.number), take(&mut leases.state.has_overdrawn));
        table.needs_attention.store(false, Relaxed);
        let start: *mut u8 = (&raw mut leases.state.leases).cast();
        let end: usize = ptr::from_ref(table).addr() + size_of_val(table);
        // SAFETY: the leases, the buckets and the counters come last, and zeros are their empty values.
        // No holder's link leads here any more, and whoever follows a stale one takes the lock first.
        unsafe { T::Contexts::<Table<T>>::discard(start..start.with_addr(end)) };
        drop(leases);
        self.free_tables.push(number, &table.next_free);
        has_overdrawn
    }

    #[inline]
    pub(super) fn pass_gate(&self, context: Option<&Context>) -> Pass<'_> {
        let is_forking: bool = context.is_some_and(|context| context.is_forking.get());
        if is_forking { Pass::FORKING } else { self.gate.enter(P::relax) }
    }

    /// [`Self::pass_gate`], for a caller that is outside `with_context`.
    pub(super) fn enter_gate(&self) -> Pass<'_> {
        self.platform.with_context(|context| {
            // Adopting a context is how a port comes to watch for forks.
            self.own(context);
            self.pass_gate(context)
        })
    }

    #[inline(always)]
    pub(super) fn lock_table<'l>(
        &'l self,
        table: &'l Table<T>,
        context: Option<&'l Context>,
    ) -> Leases<'l, P, D, T> {
        Leases { ledger: self, table, state: table.state.lock(P::relax), context }
    }

    /// Runs `f` as the table's thread, on a table that has no recalled lease.
    #[inline(always)]
    pub(super) fn with_leases<'l, R>(
        &'l self,
        (context, table): Own<'l, T>,
        f: impl FnOnce(&mut Leases<'l, P, D, T>) -> R,
    ) -> R {
        let mut leases: Leases<'l, P, D, T> = self.lock_table(table, Some(context));
        if self.gate.is_closed() {
            leases = self.wait_for_fork(leases, context);
        }
        if table.needs_attention.load(Relaxed) {
            leases.end_recalled();
        }
        let result: R = f(&mut leases);
        if let Some(exhausted) = leases.state.exhausted.some() {
            leases.state.exhausted = Slot::NONE;
            leases.end_children(exhausted);
        }
        if let Some(newest) = leases.state.newest.some() {
            leases.state.newest = Slot::NONE;
            leases.end_if_empty(newest);
        }
        result
    }

    #[cold]
    fn wait_for_fork<'l>(
        &'l self,
        leases: Leases<'l, P, D, T>,
        context: &'l Context,
    ) -> Leases<'l, P, D, T> {
        let table: &Table<T> = leases.table;
        drop(leases);
        let _pass: Pass<'_> = self.pass_gate(Some(context));
        self.lock_table(table, Some(context))
    }

    /// Runs `f` where it may lock nodes: with the context's leases, or else inside the gate. A caller
    /// that has a `pass` must give it, since a second one could wait for ever.
    #[inline(always)]
    pub(super) fn guarded<'l, R>(
        &'l self,
        context: Option<&'l Context>,
        pass: Option<&Pass<'_>>,
        f: impl FnOnce(Option<&mut Leases<'l, P, D, T>>) -> R,
    ) -> R {
        match if pass.is_some() { self.own_already(context) } else { self.own(context) } {
            Some(own) => self.with_leases(own, |leases| f(Some(leases))),
            None => (pass.is_none().then(|| self.pass_gate(context)), f(None)).1,
        }
    }

    /// Waits until no other context is in the middle of an update, and keeps them all out.
    pub fn close_for_fork(&self, context: Option<&Context>) {
        self.gate.close(P::relax);
        context.inspect(|context| context.is_forking.set(true));
        self.all_tables().for_each(|table| drop(self.lock_table(table, None)));
    }

    /// Ends [`Self::close_for_fork`].
    pub fn open_after_fork(&self, context: Option<&Context>) {
        context.inspect(|context| context.is_forking.set(false));
        self.gate.open();
    }

    /// Ends the leases of every other context, drops all reservations, and forgets all waiting futures.
    ///
    /// # Safety
    /// The gate is closed, and no other context ever runs again, as in a child of `fork`.
    #[cfg(not(loom))]
    pub unsafe fn forget_other_contexts(&self, context: Option<&Context>) {
        let own: Option<&Table<T>> = context.and_then(|context| self.table_of(context));
        // Releasing one table can recall the leases of all, so every table is unlocked first.
        // SAFETY: a thread that had locked its table only to find the gate closed is gone.
        self.all_tables().for_each(|table| unsafe { table.state.unlock_if_locked() });
        for table in self.all_tables().filter(|table| own.is_none_or(|own| !ptr::eq(*table, own))) {
            let is_taken: bool = self.lock_table(table, None).state.number != 0;
            if is_taken && self.release_table(table) {
                super::recall::Recall::new(self, &Pass::FORKING)
                    .close_leases(crate::ledger::form::ROOT, |_| ());
            }
        }
        for node in (0..=self.free_nodes.highest()).map(|index| self.node_at(index)) {
            // A node with nothing to undo is not written, which would copy its page.
            // SAFETY: no other thread is left to reach the node.
            if unsafe { node.state.peek() }.reserved != 0 || !node.account.waiters.is_empty() {
                let mut locked = self.lock_node(node);
                locked.reserved = 0;
                // The futures may lie on the vanished threads' stacks, which the child will reuse.
                // SAFETY: this is under the node's lock, which is its list's.
                core::iter::from_fn(|| unsafe { node.account.waiters.pop() })
                    .for_each(core::mem::forget);
            }
        }
    }

    pub(super) fn all_tables(&self) -> impl Iterator<Item = &Table<T>> {
        (0..self.free_tables.highest()).filter_map(|index| self.tables.get(index))
    }
}
