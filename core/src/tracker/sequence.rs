//! The two sequences by which everything is charged, and the one by which it is credited.
//!
//! | Sequence | For |
//! |---|---|
//! | [`Ledger::charge_at_once`] | Bytes that nothing can fail to supply: a raw charge, or a block in hand |
//! | [`Ledger::charge_around`] | Bytes that the backend is yet to be asked for |
//! | [`Ledger::uncharge`] | Every free and every shrink |
//!
//! Both charges can bring an [`OldBlock`] along, which moves it to the payer (promise 2).

use super::payer::Terms;
use super::{Ledger, Payer, Storage};
use crate::charging::Charging;
use crate::platform::{Context, Platform, ScopeState};
use crate::tree::{Change, OldBlock, Refusal};

/// What is asked of the ledger, and once that is decided, the charge.
pub struct Growth {
    /// The size that the program asked for, which thresholds go by.
    requested: usize,
    /// Whose the bytes in `change.moved` are.
    old_owner: u32,
    change: Change,
    is_refusable: bool,
}

impl Growth {
    /// A request of `requested` bytes, which adds `bytes` to those of `old`.
    #[inline(always)]
    pub fn new(requested: usize, bytes: isize, old: OldBlock) -> Self {
        let change = Change { moved: old.bytes, ..Change::uniform(0, bytes) };
        Self { requested, old_owner: old.owner, change, is_refusable: false }
    }
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Charges in one step, and returns the id of the tracker that was charged.
    #[inline(always)]
    pub(crate) fn charge_at_once(
        &self,
        payer: impl Payer,
        mut growth: Growth,
    ) -> Result<u32, Refusal> {
        self.with_context(
            // Out of line, it would load the change in wider pieces than were stored, and stall.
            #[inline(always)]
            |context| {
                self.admit(context, payer, &mut growth, |change| {
                    self.charging.try_charge(context, change)
                })?;
                if !growth.is_refusable {
                    self.charging.commit(context, &growth.change, false);
                }
                self.uncharge_old_owner(context, &growth);
                Ok(growth.change.id)
            },
        )
    }

    /// Calls `obtain` unless the charge is refused, and charges if that gives a block. Returns its
    /// answer, which may be null, and the id of the payer.
    #[inline(always)]
    pub(crate) fn charge_around(
        &self,
        payer: impl Payer,
        mut growth: Growth,
        obtain: impl FnOnce() -> *mut u8,
    ) -> Result<(*mut u8, u32), Refusal> {
        let mut refusal: Option<Refusal> = None;
        self.before_backend(payer, &mut growth, &mut refusal);
        refusal.map_or(Ok(()), Err)?;
        let block = obtain();
        self.after_backend(&growth, !block.is_null());
        Ok((block, growth.change.id))
    }

    /// Both halves are out of line, so that firmware has one copy for allocating and resizing.
    #[inline(never)]
    fn before_backend(
        &self,
        payer: impl Payer,
        growth: &mut Growth,
        refusal: &mut Option<Refusal>,
    ) {
        self.with_context(|context| {
            if let Err(facts) =
                self.admit(context, payer, growth, |change| self.charging.reserve(context, change))
            {
                *refusal = Some(facts);
            } else if P::IS_EXCLUSIVE {
                // Threads may share its scope, and another could leave it while the backend runs.
                self.retain(growth.change.id);
            }
        });
    }

    #[inline(never)]
    fn after_backend(&self, growth: &Growth, has_block: bool) {
        self.with_context(|context| {
            if has_block {
                self.charging.commit(context, &growth.change, growth.is_refusable);
                self.uncharge_old_owner(context, growth);
            } else if growth.is_refusable {
                self.charging.cancel(context, &growth.change);
            }
        });
        if P::IS_EXCLUSIVE {
            self.release(growth.change.id);
        }
    }

    /// Credits `bytes` to `owner`, on which there need be no handle.
    #[inline(always)]
    pub(crate) fn uncharge(&self, owner: u32, bytes: isize) {
        self.with_context(
            #[inline(always)]
            |context| self.charging.uncharge(context, owner, bytes, 0),
        );
    }

    /// Works out who pays, and has `take_room` decide the request if it is refusable.
    #[inline(always)]
    fn admit(
        &self,
        context: Option<&Context>,
        payer: impl Payer,
        growth: &mut Growth,
        take_room: impl FnOnce(&Change) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let Terms { id, is_refusable, is_asked_about, is_intercepted } =
            payer.terms(self, context, growth.requested);
        self.tree().address(&mut growth.change, growth.old_owner, id);
        let change = &growth.change;
        // What fits the counter's window has been found to fit already.
        let is_tried = is_intercepted && !self.charging.fits_window(context, change);
        growth.is_refusable = is_refusable || is_tried;
        let outcome = match is_refusable {
            true => match self.injected_refusal(context, change) {
                Some(refusal) => Err(refusal),
                None => take_room(change),
            },
            false if is_tried => take_room(change).inspect_err(|_| {
                context.inspect(|it| it.scope.set(it.scope.get().with(ScopeState::OVERRAN)));
            }),
            false => Ok(()),
        };
        if let Some(context) = context.filter(|_| is_asked_about) {
            self.answer(context, growth.requested, outcome.as_ref().err());
        }
        outcome
    }

    /// Takes a block that has moved off the trackers that only its old owner is in.
    #[inline(always)]
    fn uncharge_old_owner(&self, context: Option<&Context>, growth: &Growth) {
        let Change { moved, moved_from_depth, .. } = growth.change;
        if moved != 0 {
            self.charging.uncharge(context, growth.old_owner, moved, moved_from_depth);
        }
    }

    /// Refuses a charge if a test has asked for that, as if the tracker were just full.
    #[cfg(feature = "testing")]
    #[inline(always)]
    fn injected_refusal(&self, context: Option<&Context>, change: &Change) -> Option<Refusal> {
        use crate::charging::Deferring;
        let (node, requested) = self.tree().steps(*change).find(|(node, _)| node.faults.fires())?;
        self.charging.with_node(context, node, |locked| locked.count_refusal());
        let used = node.used();
        Some(Refusal { id: node.id(), requested, used, limit: used })
    }

    #[cfg(not(feature = "testing"))]
    #[inline(always)]
    fn injected_refusal(&self, _: Option<&Context>, _: &Change) -> Option<Refusal> {
        None
    }
}
