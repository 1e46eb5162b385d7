//! The two sequences by which everything is charged, and the one by which it is credited.
//!
//! | Sequence | For |
//! |---|---|
//! | [`Ledger::charge_at_once`] | Bytes that nothing can fail to supply: a raw charge, or a block in hand |
//! | [`Ledger::charge_around`] | Bytes that the backend is yet to be asked for |
//! | [`Ledger::uncharge`] | Every free and every shrink |
//!
//! Both charges can bring an [`OldBlock`] along, which moves that block to the payer (promise 2).

use super::Ledger;
use super::payer::{Payer, Terms};
use crate::ledger::form::{
    Caution, Change, Deferring, Form, MAX_DEPTH, Mode, NOBODY, Phase, ROOT, Refusal,
};
use crate::ledger::port::{Context, Platform};
use crate::ledger::seam::Seam;

/// The bytes that a block or a charge already counts as, and its owner.
#[derive(Clone, Copy)]
pub struct OldBlock {
    pub owner: u32,
    pub bytes: isize,
}

impl OldBlock {
    pub const NONE: Self = Self { owner: ROOT, bytes: 0 };
}

/// What is asked of the ledger.
#[derive(Clone, Copy)]
pub struct Growth {
    /// The size that the program asked for, which thresholds go by.
    requested: usize,
    /// What the request adds to the bytes of `old`.
    bytes: isize,
    old: OldBlock,
}

impl Growth {
    #[inline(always)]
    pub fn new(requested: usize, bytes: isize, old: OldBlock) -> Self {
        Self { requested, bytes, old }
    }

    /// Whether the request takes an old block from another tracker to the tracker `id`.
    #[inline(always)]
    fn moves_to(&self, id: u32) -> bool {
        self.old.bytes != 0 && self.old.owner != id
    }
}

/// A refusal, and whose request it was.
#[derive(Clone, Copy)]
pub struct Denial {
    pub refusal: Refusal,
    /// The tracker that was to be charged.
    pub id: u32,
    /// Whether the request was a forced one, about which the seam must now be asked.
    pub is_intercepted: bool,
}

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// Charges in one step, and returns the id of the tracker that was charged.
    #[inline(always)]
    pub(crate) fn charge_at_once(&self, payer: impl Payer, growth: Growth) -> Result<u32, Denial> {
        self.with_context(
            #[inline(always)]
            |context| {
                if let Some(context) = context
                    && let scope = self.visible_scope(Some(context))
                    && let Some((id, caution)) = payer.deferrable(scope, growth.requested)
                    && !growth.moves_to(id)
                    // Only the payer's terms know that a panic's blocks are the root's.
                    && !self.platform().is_panicking()
                    && self.form.defer_charge(context, id, growth.bytes, caution)
                {
                    return Ok(id);
                }
                self.charge_with_lock(context, payer, &growth)
            },
        )
    }

    #[inline(never)]
    fn charge_with_lock(
        &self,
        context: Option<&Context>,
        payer: impl Payer,
        growth: &Growth,
    ) -> Result<u32, Denial> {
        let mut change: Change = Change::new(ROOT, growth.bytes, Mode::Forced);
        self.admit(context, payer, growth, &mut change)?;
        self.complete(context, growth, &mut change);
        Ok(change.id)
    }

    /// Calls `obtain` unless the charge is refused, and charges if that gives a block. Returns the
    /// answer of `obtain`, which may be null, and the id of the payer.
    #[inline(always)]
    pub(crate) fn charge_around<Y: Payer>(
        &self,
        payer: Y,
        growth: Growth,
        obtain: impl FnOnce() -> *mut u8,
    ) -> Result<(*mut u8, u32), Denial> {
        let mut change: Change = Change::new(ROOT, growth.bytes, Mode::Forced);
        self.before_backend(payer, &growth, &mut change)?;
        let block: *mut u8 = obtain();
        self.after_backend::<Y>(&growth, &mut change, !block.is_null());
        Ok((block, change.id))
    }

    /// Both halves are out of line, so that firmware has one copy for allocating and resizing.
    #[inline(never)]
    fn before_backend(
        &self,
        payer: impl Payer,
        growth: &Growth,
        change: &mut Change,
    ) -> Result<(), Denial> {
        change.phase = Phase::Reserve;
        self.with_context(|context| self.admit(context, payer, growth, change))
    }

    #[inline(never)]
    fn after_backend<Y: Payer>(&self, growth: &Growth, change: &mut Change, has_block: bool) {
        self.with_context(|context| {
            if change.mode == Mode::Refusable {
                change.phase = if has_block { Phase::Commit } else { Phase::Abort };
                // The room is reserved, so nothing can refuse this.
                _ = self.form.charge(context, change);
            } else if P::IS_EXCLUSIVE
                && Y::IS_SCOPE
                && self.visible_scope(context).id != change.id
                && (growth.old.bytes == 0 || change.moved != 0)
            {
                // Threads may share an exclusive platform's scope, and another has left that scope.
                // No reservation or old block keeps its tracker, whose id may now be a stranger's.
                change.redirect_to_root();
            }
            if has_block {
                self.complete(context, growth, change);
            }
        });
    }

    /// Credits `bytes` to `owner`, on which there need be no handle.
    #[inline(always)]
    pub(crate) fn uncharge(&self, owner: u32, bytes: isize) {
        self.with_context(
            #[inline(always)]
            |context| {
                if !context.is_some_and(|context| self.form.defer_credit(context, owner, bytes)) {
                    self.form.credit(context, owner, bytes, NOBODY);
                }
            },
        );
    }

    /// Fills in who pays for `change`, and makes the change if it depends on the limits.
    #[inline(always)]
    fn admit(
        &self,
        context: Option<&Context>,
        payer: impl Payer,
        growth: &Growth,
        change: &mut Change,
    ) -> Result<(), Denial> {
        let Terms { id, is_refusable, is_awaited, is_intercepted } =
            payer.terms(self, context, growth.requested);
        change.id = id;
        if growth.moves_to(id) {
            (change.bytes, change.moved) = (growth.bytes + growth.old.bytes, growth.old.bytes);
            change.common = self.common_ancestor(growth.old.owner, id);
        }
        let awaiting: Option<&Context> = context.filter(|_| is_awaited);
        if is_refusable || is_intercepted {
            change.mode = Mode::Refusable;
            let veto: Option<Refusal> = is_refusable.then(|| S::veto(self, change)).flatten();
            if let Err(refusal) = veto.map_or_else(|| self.form.charge(context, change), Err) {
                awaiting.inspect(|it| self.answer(it, id, growth.requested, Some(&refusal)));
                return Err(Denial { refusal, id, is_intercepted });
            }
        }
        awaiting.inspect(|it| self.answer(it, id, growth.requested, None));
        Ok(())
    }

    /// Makes a forced `change`, which [`Self::admit`] has left. Then takes a block that has moved off
    /// the trackers that only its old owner is in.
    #[inline(always)]
    fn complete(&self, context: Option<&Context>, growth: &Growth, change: &mut Change) {
        if change.mode == Mode::Forced {
            let defer =
                |it: &Context| self.form.defer_charge(it, change.id, change.bytes, Caution::None);
            if change.moved != 0 || !context.is_some_and(defer) {
                change.phase = Phase::Immediate;
                _ = self.form.charge(context, change);
            }
        }
        if change.moved != 0 {
            self.form.credit(context, growth.old.owner, change.moved, change.common);
        }
    }

    /// The deepest tracker that both `one` and `other` are in.
    #[inline(always)]
    fn common_ancestor(&self, mut one: u32, mut other: u32) -> u32 {
        // The count ends the search even if a damaged tag has led to a circle.
        for _ in 0..2 * MAX_DEPTH {
            if one == other {
                return one;
            }
            let ((parent, depth), (other_parent, other_depth)) =
                (self.form.place(one), self.form.place(other));
            // The deeper one climbs, or both do.
            one = if depth >= other_depth { parent } else { one };
            other = if other_depth >= depth { other_parent } else { other };
        }
        ROOT
    }
}
