//! The victim rule: whose work to cancel when a tracker is over its limit (promise 4), or when
//! real memory is short. One driver, [`Search::run`], serves both.
//!
//! - **V1.** *Work* is a live tracker marked as a query or a load, or else a live tracker that has
//!   never had a child. Whatever lies beneath a marked tracker is part of it. Unmarked work is
//!   stopped only until the shortage is over.
//! - **V2.** Only trackers beneath the one to be relieved have a say, so neither a mark nor a
//!   guarantee shields a tracker's descendants from its own limit.
//! - **V3.** Protected work, and work within a guaranteed floor, is never chosen.
//! - **V4.** The rest is taken by [`Rank`]. Work is *small* if it holds under 1% of the limit or of
//!   the need, and small work is taken only if together it can meet most of the need.
//! - **V5.** Cancelled work counts as freed for a grace period. After that it is *stuck*: other
//!   work is chosen in its place, but no small work is.
//! - **V6.** Frees go on during a search. So what must be freed is read last, after a flush: bytes
//!   that have left the count of V5 are then missing from that too, and cost no second victim.
//! - **V7.** While cancelled work unwinds, the rest may grow by 1/16 of the limit. Past that, work
//!   that has grown by 1% of the limit is stopped. Past 1/8, any growth is too much.

mod choice;
mod over_limit;
mod rank;
mod survey;

use core::time::Duration;

pub use rank::Rank;

use super::{Ledger, Storage, Tracker};
use crate::error::Cause;
use crate::platform::Platform;
use crate::tree::{NodeRef, Slots};

/// How long cancelled work counts as freed, unless an arbiter is told otherwise.
pub const GRACE: Duration = Duration::from_secs(3);

/// How much memory must go. Its figures are in the terms of the usage at the top of the search.
#[derive(Clone, Copy)]
pub struct Shortage {
    pub cause: Cause,
    /// The limit that the rule's shares are of.
    pub limit: isize,
    /// The usage above which memory is short.
    pub most: isize,
    /// How much further down to go, once anybody must be cancelled.
    pub aim: isize,
    /// What is on its way out, other than by cancelled work.
    pub promised: isize,
    /// Whether work within its soft limit is spared.
    pub is_minor: bool,
    /// If no search has been made in this shortage yet, the ledger's count of victims as of then.
    pub new_at: Option<u32>,
    /// The usage that growth is measured from (V7), or `None` to measure from now.
    pub baseline: Option<isize>,
}

/// Where a search keeps the work that it may cancel.
pub trait Candidates<'l, P: Platform, S: Storage> {
    /// Whether it keeps all that it is offered. If not, the search surveys again when it runs out.
    const KEEPS_ALL: bool;

    /// Forgets every candidate, before a survey.
    fn clear(&mut self);

    /// Hears of work that may be cancelled. It is kept in place only during this call.
    fn offer(&mut self, rank: Rank, candidate: NodeRef<'l, S>);

    /// Takes the best candidate that is left, and returns its rank and its slot.
    fn take_best(&mut self) -> Option<(Rank, u32)>;

    /// Whether the work that is in a candidate's slot now may be cancelled on the survey's word.
    fn claim(&mut self, ledger_lock: &Slots, candidate: NodeRef<'l, S>) -> bool;

    /// Hears of a victim, once it has been woken. No lock is held.
    fn report(&mut self, victim: &Tracker<'l, P, S>);
}

/// What a search came to.
#[cfg_attr(not(feature = "arbiter"), allow(dead_code))]
pub struct Outcome {
    pub victims: usize,
    /// The bytes that they and earlier cancelled work are about to free.
    pub unwinding: isize,
    /// The bytes that cancelled work holds after its grace period.
    pub stuck: isize,
    /// Whether the shortage would be over without those two.
    pub is_relieved: bool,
    /// The baseline for the next search.
    pub baseline: isize,
    /// How many trackers a survey visits.
    pub visited: u32,
}

/// One search for victims beneath `top`, which the caller keeps in place (T3).
pub struct Search<'l, P: Platform, S: Storage> {
    pub ledger: &'l Ledger<P, S>,
    pub top: NodeRef<'l, S>,
    pub shortage: Shortage,
    pub now: Option<Duration>,
    pub grace: Duration,
}

/// The baseline of a shortage that is first searched with `used` bytes, where `most` would fit.
///
/// Some of the excess counts as growth already, since it was noticed late. An arbiter also waits for
/// spills first, and real memory has no more to give than V7 allows.
fn first_baseline(cause: Cause, used: isize, most: isize, limit: isize) -> isize {
    let late = if cause == Cause::MemoryShort { limit / 16 } else { limit / 32 };
    used - used.saturating_sub(most).clamp(0, late)
}

/// The least growth that stops work, when the group has grown by `growth` (V7).
fn least_growth_that_stops(growth: isize, limit: isize) -> Option<isize> {
    (growth > limit / 16).then_some(if growth > limit / 8 { 1 } else { one_percent(limit) })
}

fn one_percent(bytes: isize) -> isize {
    (bytes / 100).max(1)
}
