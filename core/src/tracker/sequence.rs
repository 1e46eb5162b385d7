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
use crate::platform::{Context, Platform};
use crate::tree::{Change, OldBlock, Refusal};

/// What is asked of the ledger.
#[derive(Clone, Copy)]
pub struct Growth {
    /// The size that the program asked for, which thresholds go by.
    pub requested: usize,
    /// What is added to the bytes of `old`.
    pub bytes: isize,
    pub old: Option<OldBlock>,
}

/// A charge that may go ahead.
struct Admitted {
    change: Change,
    was_refusable: bool,
}

impl<P: Platform, S: Storage> Ledger<P, S> {
    /// Charges in one step, and returns the id of the tracker that was charged.
    #[inline(always)]
    pub(crate) fn charge_at_once(&self, payer: impl Payer, growth: Growth) -> Result<u32, Refusal> {
        self.with_context(
            // Out of line, it would load the change in wider pieces than were stored, and stall.
            #[inline(always)]
            |context| {
                let try_charge = |change: &Change| self.charging.try_charge(context, change);
                let Admitted { change, was_refusable } =
                    self.admit(context, payer, &growth, try_charge)?;
                if !was_refusable {
                    self.charging.commit(context, &change, false);
                }
                self.uncharge_old_owner(context, &change, growth.old);
                Ok(change.id)
            },
        )
    }

    /// Calls `obtain` unless the charge is refused, and charges if that gives a block. Returns its
    /// answer, which may be null, and the id of the payer.
    #[inline(always)]
    pub(crate) fn charge_around(
        &self,
        payer: impl Payer,
        growth: Growth,
        obtain: impl FnOnce() -> *mut u8,
    ) -> Result<(*mut u8, u32), Refusal> {
        let Admitted { change, was_refusable } = self.with_context(|context| {
            self.admit(context, payer, &growth, |change| self.charging.reserve(context, change))
        })?;
        let block = obtain();
        self.with_context(|context| {
            if !block.is_null() {
                self.charging.commit(context, &change, was_refusable);
                self.uncharge_old_owner(context, &change, growth.old);
            } else if was_refusable {
                self.charging.cancel(context, &change);
            }
        });
        Ok((block, change.id))
    }

    /// Credits `bytes` to `owner`, on which there need be no handle.
    #[inline(always)]
    pub(crate) fn uncharge(&self, owner: u32, bytes: isize) {
        self.with_context(|context| self.charging.uncharge(context, owner, bytes, 0));
    }

    /// Works out who pays, and has `take_room` decide the request if it is refusable.
    #[inline(always)]
    fn admit(
        &self,
        context: Option<&Context>,
        payer: impl Payer,
        growth: &Growth,
        take_room: impl FnOnce(&Change) -> Result<(), Refusal>,
    ) -> Result<Admitted, Refusal> {
        let Terms { id, is_refusable, is_asked_about } =
            payer.terms(self, context, growth.requested);
        let change = self.tree().growth(id, growth.bytes, growth.old);
        let outcome = match is_refusable {
            true => self.injected_refusal(context, &change).map_or_else(|| take_room(&change), Err),
            false => Ok(()),
        };
        if let Some(context) = context.filter(|_| is_asked_about) {
            self.answer(context, growth.requested, outcome.as_ref().err());
        }
        outcome.map(|()| Admitted { change, was_refusable: is_refusable })
    }

    /// Takes a block that has moved off the trackers that only its old owner is in.
    #[inline(always)]
    fn uncharge_old_owner(
        &self,
        context: Option<&Context>,
        change: &Change,
        old: Option<OldBlock>,
    ) {
        if let Some(old) = old.filter(|_| change.moved != 0) {
            self.charging.uncharge(context, old.owner, old.bytes, change.moved_from_depth);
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
