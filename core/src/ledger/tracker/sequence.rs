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

/// The context of a sequence that is [one critical section](Ledger::IS_ONE_SECTION).
#[derive(Clone, Copy)]
struct Section<'c>(Option<&'c Context>);

impl<P: Platform, S: Seam> Ledger<P, S> {
    /// Whether a whole sequence is one critical section. The direct form needs that, and so do threads
    /// that share an exclusive platform's scope. Otherwise each step enters the context by itself, so
    /// that a kernel takes interrupts between the steps, and throughout a recall.
    const IS_ONE_SECTION: bool = !Self::HAS_LEASES || P::IS_EXCLUSIVE;

    /// Runs `steps`, which may call [`Form::charge`] and [`Form::credit`].
    #[inline(always)]
    fn in_sequence<R>(&self, steps: impl FnOnce(Section<'_>) -> R) -> R {
        match Self::IS_ONE_SECTION {
            true => self.with_context(|context| steps(Section(context))),
            false => steps(Section(None)),
        }
    }

    /// Runs one step of a sequence with the running context.
    #[inline(always)]
    fn step<R>(&self, section: Section<'_>, f: impl FnOnce(Option<&Context>) -> R) -> R {
        if Self::IS_ONE_SECTION { f(section.0) } else { self.with_context(f) }
    }

    /// Whether there are leases, and `defer` has counted a change in one of the running context's.
    #[inline(always)]
    fn is_deferred(&self, defer: impl FnOnce(&Context) -> bool) -> bool {
        Self::HAS_LEASES
            && self.with_context(
                #[inline(always)]
                |context| {
                    let Some(context) = context else { return false };
                    defer(context)
                },
            )
    }

    /// Charges with no reservation, and returns the id of the tracker that was charged.
    #[inline(always)]
    pub(crate) fn charge_at_once(&self, payer: impl Payer, growth: Growth) -> Result<u32, Denial> {
        let mut charged: u32 = ROOT;
        let is_deferred: bool = self.is_deferred(
            #[inline(always)]
            |context| {
                let scope = self.visible_scope(Some(context));
                let Some((id, caution)) = payer.deferrable(scope, growth.requested) else {
                    return false;
                };
                charged = id;
                // Only the payer's terms know that a panic's blocks are the root's.
                !growth.moves_to(id)
                    && !self.platform().is_panicking()
                    && self.form.defer_charge(context, id, growth.bytes, caution)
            },
        );
        if is_deferred { Ok(charged) } else { self.charge_with_lock(payer, &growth) }
    }

    #[inline(never)]
    fn charge_with_lock(&self, payer: impl Payer, growth: &Growth) -> Result<u32, Denial> {
        let mut change: Change = Change::new(ROOT, growth.bytes, Mode::Forced);
        self.in_sequence(|section| {
            self.admit(section, payer, growth, &mut change)?;
            self.complete(growth, &mut change);
            Ok(change.id)
        })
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
        self.in_sequence(|section| {
            // If the phase were set before the critical section, the compiler would not know the phase
            // here, and firmware would link the code of every other phase too.
            change.phase = Phase::Reserve;
            self.admit(section, payer, growth, change)
        })
    }

    #[inline(never)]
    fn after_backend<Y: Payer>(&self, growth: &Growth, change: &mut Change, has_block: bool) {
        self.in_sequence(|section| {
            if change.mode == Mode::Refusable {
                change.phase = if has_block { Phase::Commit } else { Phase::Abort };
                // The room is reserved, so nothing can refuse this.
                _ = self.form.charge(change);
            } else if P::IS_EXCLUSIVE
                && Y::IS_SCOPE
                && self.visible_scope(section.0).id != change.id
                && (growth.old.bytes == 0 || change.moved != 0)
            {
                // Threads may share an exclusive platform's scope, and another has left that scope.
                // No reservation or old block keeps its tracker, whose id may now be a stranger's.
                change.redirect_to_root();
            }
            if has_block {
                self.complete(growth, change);
            }
        });
    }

    /// Credits `bytes` to `owner`, on which there need be no handle.
    #[inline(always)]
    pub(crate) fn uncharge(&self, owner: u32, bytes: isize) {
        let is_deferred: bool = self.is_deferred(
            #[inline(always)]
            |context| self.form.defer_credit(context, owner, bytes),
        );
        if !is_deferred {
            self.uncharge_beneath(NOBODY, owner, bytes);
        }
    }

    /// Credits `bytes` to `owner` and its ancestors, as far as the one beneath `until`.
    #[inline(always)]
    pub(crate) fn uncharge_beneath(&self, until: u32, owner: u32, bytes: isize) {
        self.in_sequence(|_| self.form.credit(owner, bytes, until));
    }

    /// Fills in who pays for `change`, and makes the change if it depends on the limits.
    #[inline(always)]
    fn admit(
        &self,
        section: Section<'_>,
        payer: impl Payer,
        growth: &Growth,
        change: &mut Change,
    ) -> Result<(), Denial> {
        let Terms { id, is_refusable, is_awaited, is_intercepted } =
            self.step(section, |context| payer.terms(self, context, growth.requested));
        change.id = id;
        if growth.moves_to(id) {
            (change.bytes, change.moved) = (growth.bytes + growth.old.bytes, growth.old.bytes);
            change.common = self.common_ancestor(growth.old.owner, id);
        }
        let answer = |refusal: Option<&Refusal>| {
            let answer = |context: &Context| self.answer(context, id, growth.requested, refusal);
            is_awaited.then(|| self.step(section, |context| context.map(answer)));
        };
        if is_refusable || is_intercepted {
            change.mode = Mode::Refusable;
            let veto: Option<Refusal> =
                is_refusable.then(|| self.step(section, |_| S::veto(self, change))).flatten();
            if let Err(refusal) = veto.map_or_else(|| self.form.charge(change), Err) {
                answer(Some(&refusal));
                return Err(Denial { refusal, id, is_intercepted });
            }
        }
        answer(None);
        Ok(())
    }

    /// Makes a forced `change`, which [`Self::admit`] has left. Then takes a block that has moved off
    /// the trackers that only its old owner is in.
    #[inline(always)]
    fn complete(&self, growth: &Growth, change: &mut Change) {
        if change.mode == Mode::Forced {
            let defer =
                |it: &Context| self.form.defer_charge(it, change.id, change.bytes, Caution::None);
            if change.moved != 0 || !self.is_deferred(defer) {
                change.phase = Phase::Immediate;
                _ = self.form.charge(change);
            }
        }
        if change.moved != 0 {
            self.form.credit(growth.old.owner, change.moved, change.common);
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
