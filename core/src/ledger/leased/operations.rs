//! The leased form's side of the two traits that the rest of the ledger is written over.

use core::mem::take;

use super::contexts::Own;
use super::counter::Counter;
use super::fork_gate::Pass;
use super::leases::FIRST_SLOTS;
use super::node::{FORCED_PAST_LIMIT, LockedNode, Node};
use super::recall::Recall;
use super::table::{Lease, Table};
use super::{Leased, Record, Tables};
use crate::ledger::base::array::Array;
use crate::ledger::base::bytes::{CAPACITY, countable};
use crate::ledger::base::sync::Relaxed;
use crate::ledger::form::{
    Account, Caution, Change, Deferring, Event, Form, ROOT, Refusal, Settings, State, Totals,
};
use crate::ledger::port::{Context, KillsDeferred, Platform};

impl<P: Platform, D: State, T: Tables> Leased<P, D, T> {
    /// Runs `f` on the locked node of a tracker that the caller has a handle on.
    #[inline]
    pub(super) fn with_node<R>(
        &self,
        id: u32,
        f: impl FnOnce(&mut LockedNode<'_, P, D, T>) -> R,
    ) -> R {
        self.platform.with_context(|context| {
            self.guarded(context, None, |_| f(&mut self.lock_node(self.node(id))))
        })
    }

    /// [`Self::with_node`], while the tracker has no open window and no validated lease.
    pub(super) fn with_recalled<R>(
        &self,
        id: u32,
        f: impl FnOnce(&mut LockedNode<'_, P, D, T>) -> R,
    ) -> R {
        let pass = self.enter_gate();
        let mut recall: Recall<'_, P, D, T> = Recall::new(self, &pass);
        recall.close_leases(id, |_| ());
        self.platform.with_context(|_| {
            let mut node = self.lock_node(self.node(id));
            let result: R = f(&mut node);
            // `f` may have lowered a limit.
            node.overdraw(0);
            result
        })
    }

    /// Recalls every lease if `has_overdrawn` finds that a late update of the running context has taken
    /// a tracker past its limit. That ends the validation of the leases on that tracker (invariant 5).
    /// The case is rare, so a table does not note which tracker it was.
    fn recall_root_if(&self, has_overdrawn: impl FnOnce(Own<'_, T>) -> bool) {
        // One pass covers both steps, so that no `fork` comes between them.
        let (_deferred, pass) = (KillsDeferred::on(&self.platform), self.enter_gate());
        if self.platform.with_context(|it| self.own_already(it).is_some_and(has_overdrawn)) {
            Recall::new(self, &pass).close_leases(ROOT, |_| ());
        }
    }

    /// The counter that the context's fast path may use.
    #[inline(always)]
    fn counter_of(&self, context: &Context) -> Option<&Counter> {
        // SAFETY: a context serves one ledger, and only `open_fast_path` stores the key.
        context.counter.get().map(|key| unsafe { self.tables.by_key(key) })
    }
}

impl<P: Platform, D: State, T: Tables> Deferring for Leased<P, D, T> {
    const HAS_LEASES: bool = true;

    #[inline(always)]
    fn charge_scope(
        &self,
        context: &Context,
        bytes: isize,
        admit: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let counter: &Counter = self.counter_of(context)?;
        let (update, id) = (counter.prepare_charge(bytes)?, counter.id());
        admit(id).then(|| update.store_charge())?;
        Some(id)
    }

    #[inline(always)]
    fn credit_scope(&self, context: &Context, owner: u32, bytes: isize) -> bool {
        let counter: Option<&Counter> = self.counter_of(context).filter(|it| it.id() == owner);
        counter.and_then(|it| it.prepare_free(bytes)).map(|update| update.store_free()).is_some()
    }

    #[inline(always)]
    fn defer_charge(&self, context: &Context, id: u32, bytes: isize, caution: Caution) -> bool {
        let Some(table) = self.table_of(context) else { return false };
        let active = table.active();
        let is_deferred: bool = table.defer_charge(id, bytes, caution).is_some();
        // The fast path may use only the active lease.
        if table.active() != active {
            context.counter.set(None);
        }
        is_deferred
    }

    #[inline(always)]
    fn defer_credit(&self, context: &Context, owner: u32, bytes: isize) -> bool {
        self.table_of(context).is_some_and(|table| table.defer_credit(owner, bytes).is_some())
    }

    #[inline(always)]
    fn open_fast_path(&self, context: &Context, caution: Caution) {
        let active =
            self.table_of(context).and_then(|table| Some(table.counter(table.active().some()?)));
        let counter = active.filter(|it| it.id() == context.scope.get().id && it.allows(caution));
        context.counter.set(counter.map(|counter| self.tables.key(counter)));
    }

    #[inline(always)]
    fn leave(&self, context: &Context, id: u32) -> bool {
        // No thread ever really leaves the root, whose node all threads would then write.
        self.table_of(context).is_some_and(|table| {
            (id != ROOT && table.needs_flush(id) || table.needs_attention.load(Relaxed))
                && self.publish((context, table), id)
        })
    }

    #[cold]
    fn settle(&self) {
        let needs_attention = |context: Option<&Context>| {
            self.own_already(context).is_some_and(|(_, table)| table.needs_attention.load(Relaxed))
        };
        if self.platform.with_context(needs_attention) {
            self.recall_root_if(|own| {
                self.with_leases(own, |leases| take(&mut leases.state.has_overdrawn))
            });
        }
    }

    /// It asks every table, since a walk of the holders may meet a lease twice.
    fn deferred(&self, id: u32) -> isize {
        let _pass: Pass<'_> = self.enter_gate();
        let in_table = |table: &Table<T>| {
            self.platform.with_context(|_| self.lock_table(table, None).unreported(id))
        };
        self.all_tables().filter_map(in_table).fold(0, isize::wrapping_add)
    }

    fn end_context(&self) {
        self.platform.with_context(|context| context.map(|it| it.has_asked_for_table.set(true)));
        self.recall_root_if(|(context, table)| {
            context.counter.set(None);
            context.table.set(None);
            self.release_table(table)
        });
    }

    fn set_cap(&self, id: u32, cap: Option<usize>) {
        self.with_recalled(id, |node| node.set_cap(cap));
    }

    fn set_real_limit(&self, bytes: Option<usize>) {
        let stored: isize = CAPACITY - bytes.and_then(countable).unwrap_or(CAPACITY);
        let is_set: bool = self.with_node(ROOT, |root| {
            let keeps_invariant: bool = root.is_overdrawn || root.held() <= CAPACITY - stored;
            keeps_invariant.then(|| root.real_limit = stored).is_some()
        });
        if !is_set {
            self.with_recalled(ROOT, |root| root.real_limit = stored);
        }
    }

    fn set_budget(&self, per_cpu: usize, buffer: usize) {
        self.budget.set(per_cpu, buffer);
    }

    fn mapped_bytes(&self) -> usize {
        let tables: usize = self.free_tables.highest() as usize;
        let slots: usize =
            tables * usize::from(FIRST_SLOTS) + self.grown_slots.load(Relaxed) as usize;
        let slot_bytes: usize = size_of::<Lease>() + size_of::<Counter>();
        let bytes: usize = tables * (size_of::<Table<T>>() - T::SLOTS * slot_bytes)
            + slots * slot_bytes
            + self.free_nodes.highest() as usize * size_of::<Node<D>>()
            + self.free_ids.highest() as usize * size_of::<Record>();
        if T::GROWS { bytes } else { 0 }
    }
}

impl<P: Platform, D: State, T: Tables> Form<P, D> for Leased<P, D, T> {
    type Name<'n> = &'n str;

    #[inline(always)]
    fn platform(&self) -> &P {
        &self.platform
    }

    #[inline(always)]
    fn account(&self, id: u32) -> &Account<D> {
        &self.node(id).account
    }

    #[inline(always)]
    fn place(&self, id: u32) -> (u32, u8) {
        Self::place(self, id)
    }

    unsafe fn name(&self, id: u32) -> &str {
        // SAFETY: only a build in this node writes the name, which the caller's handle rules out.
        unsafe { self.node(id).name.get() }.as_str()
    }

    #[inline]
    fn build(
        &self,
        context: Option<&Context>,
        parent: u32,
        name: &str,
        settings: &Settings,
        prepare: impl FnOnce(&Account<D>),
    ) -> Option<u32> {
        self.guarded(context, None, |_| self.add_child(parent, name, settings, prepare))
    }

    fn reclaim(&self, attempts: u32) -> bool {
        // A tracker that owns nothing goes first, since one that is retired loses its name.
        let nodes: u32 = self.free_nodes.highest();
        let is_worth_trying: bool = !T::GROWS && attempts / 2 < nodes;
        if is_worth_trying {
            self.reclaim_node(1 + attempts % nodes, attempts >= nodes);
        }
        is_worth_trying
    }

    #[inline]
    fn retain(&self, id: u32) {
        self.node(id).add_handle();
    }

    #[inline]
    fn retain_scope(&self, id: u32) -> u32 {
        self.add_handle_if_any(id)
    }

    #[inline(never)]
    fn release(&self, id: u32) {
        self.platform.with_context(|context| self.release_handle(context, id));
    }

    fn next_child(
        &self,
        context: Option<&Context>,
        parent: u32,
        after: Option<u32>,
    ) -> Option<u32> {
        self.guarded(context, None, |_| self.child_after(parent, after))
    }

    fn handles(&self, id: u32) -> usize {
        self.node(id).handles.load(Relaxed)
    }

    fn held(&self, id: u32) -> usize {
        self.with_node(id, |node| node.held().max(0) as usize)
    }

    fn retired_children(&self, id: u32) -> (usize, usize) {
        self.retired_beneath(id)
    }

    #[inline]
    fn charge(&self, change: &mut Change) -> Result<(), Refusal> {
        self.charge_slowly(change)
    }

    #[inline(always)]
    fn credit(&self, owner: u32, bytes: isize, until: u32) {
        self.credit_slowly(owner, bytes, until);
    }

    fn impossible_credits(&self) -> usize {
        self.impossible_credits.load(Relaxed)
    }

    #[inline]
    fn locked<R>(&self, id: u32, f: impl FnOnce(&Account<D>) -> R) -> R {
        self.with_node(id, |node| f(&node.node.account))
    }

    #[inline]
    fn exactly<R>(&self, id: u32, f: impl FnOnce(&Account<D>) -> R) -> R {
        self.with_recalled(id, |node| f(&node.node.account))
    }

    #[inline(always)]
    fn is_calm(&self, context: Option<&Context>, id: u32) -> bool {
        let table: Option<&Table<T>> = context.and_then(|context| self.table_of(context));
        table.is_some_and(|table| table.is_validated(id)) || self.validate(context, id)
    }

    fn usage_over_limit(&self, id: u32) -> Option<usize> {
        self.excess_usage(id)
    }

    fn count(&self, id: u32, event: Event) {
        self.with_node(id, |node| node.count(event));
    }

    fn events(&self, id: u32) -> Totals {
        let total = |which: usize| self.node(id).totals[which].load(Relaxed);
        Totals {
            refusals: total(Event::Refusal as usize),
            cancellations: total(Event::Cancellation as usize),
            overruns: total(Event::Overrun as usize),
            failed_checkpoints: total(Event::FailedCheckpoint as usize),
            forced_past_limit: total(FORCED_PAST_LIMIT),
        }
    }
}
