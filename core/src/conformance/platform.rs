//! The contract of [`Platform`].

use core::hint::black_box;
use core::ptr;

use super::{Violation, require};
use crate::{Context, Hooks, Platform};
use crate::{Ledger, Storage, Tracker};

/// Checks the running context `rounds` times, and charges `tracker` in its scope.
///
/// Give each caller a tracker of its own that nothing else charges, with no limit on its path.
/// Many rounds, from several tasks that are preempted and migrate, find more.
///
/// # Errors
/// The first rule that is broken.
pub fn check_task<P: Platform, S: Storage>(
    tracker: &Tracker<'_, P, S>,
    rounds: u32,
) -> Result<(), Violation> {
    let ledger = tracker.ledger;
    let (platform, before) = (ledger.platform(), tracker.used_exact());
    require(platform.interrupt_level() == 0, "the interrupt level is 0 in a task")?;
    for round in 0..rounds {
        let started = S::Hooks::now();
        check_context(platform, round)?;
        tracker.scope(|| {
            let bytes = 1 + round as usize % 4096;
            let tag = ledger.charge(bytes);
            let (kept, counted) =
                (ledger.current() == *tracker, tracker.used_exact() == before + bytes);
            tag.iter().for_each(|tag| ledger.credit(*tag, bytes));
            require(kept, "a task keeps its scope, and no other task sees it")?;
            require(counted, "no update is lost")
        })?;
        require(S::Hooks::now() >= started, "the clock never goes back")?;
    }
    require(tracker.used_exact() == before, "no update is lost")?;
    require(!shares_context(platform, &P::NEW), "a context serves one ledger")
}

/// Whether the platform of a `second` ledger would be given the running context of the `first`.
fn shares_context<P: Platform>(first: &P, second: &P) -> bool {
    first.with_context(|ours| {
        second.with_context(|theirs| ours.zip(theirs).is_some_and(|(a, b)| ptr::eq(a, b)))
    })
}

/// Checks that an interrupt handler is told from the task that it interrupted, and that it never
/// runs while that task is using the context. The latter shows in [`check_task`].
///
/// # Errors
/// The first rule that is broken.
pub fn check_handler<P: Platform, S: Storage>(ledger: &Ledger<P, S>) -> Result<(), Violation> {
    require(ledger.platform().interrupt_level() != 0, "the interrupt level is not 0 in a handler")?;
    require(ledger.current() == ledger.root(), "a handler starts in the root's scope")?;
    check_context(ledger.platform(), 0)
}

fn check_context<P: Platform>(platform: &P, round: u32) -> Result<(), Violation> {
    platform.with_context(|context| {
        let context = context.ok_or(Violation("there is a context after early boot"))?;
        let nested =
            platform.with_context(|inner| inner.is_some_and(|inner| ptr::eq(inner, context)));
        require(nested, "a nested `with_context` gives the same context")?;
        require(is_exclusive::<P>(context, round), "nothing else uses a context meanwhile")
    })
}

/// Leaves a mark in the context, waits, and sees whether anyone else has come by.
fn is_exclusive<P: Platform>(context: &Context, round: u32) -> bool {
    let mark = context.words[2].get().wrapping_add(1);
    context.words[2].set(mark);
    P::relax(round % 128);
    black_box(context).words[2].get() == mark
}
