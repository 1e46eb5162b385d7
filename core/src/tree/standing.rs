//! What every tracker stores about shortages: its own, and those above it. It is two words.

use crate::sync::{AtomicIsize, AtomicU32, Relaxed, impl_empty};

/// How far a tracker's own shortage has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// No checkpoint has found it over its limit since one last found it within.
    Within,
    /// It is over its limit, and nobody has searched for victims yet.
    Unsearched,
    /// Cancelled work would bring it within its limit.
    Unwinding,
    /// No work can bring it within its limit.
    Full,
}

/// Once the tracker is built, the word is written only under the ledger's lock.
pub struct Standing {
    word: AtomicU32,
    /// The usage when the latest shortage at or above the tracker began, or when the rule stopped
    /// it. Growth is measured from here. A new tracker's is -1, so that it counts as having grown.
    baseline: AtomicIsize,
}
impl_empty!([] Standing { word, baseline });

// The fields of the word.
const PHASE: u32 = 0x3;
/// Growing futures beneath the tracker may have to pause.
const PAUSES: u32 = 0x4;
const HAD_CHILD: u32 = 0x8;
/// The depth of the tracker that the rule stopped this one for.
const LIMIT_DEPTH: u32 = 0xf0;
/// Counts that stop at 255. They stand in for totals in firmware.
const STOPS: u32 = 0xff00;
const OVERRUNS: u32 = 0xff_0000;
const FAILED_CHECKPOINTS: u32 = 0xff00_0000;

impl Standing {
    #[inline(always)]
    fn get(&self, field: u32) -> u32 {
        (self.word.load(Relaxed) & field) >> field.trailing_zeros()
    }

    #[inline(always)]
    fn set(&self, field: u32, value: u32) {
        let bits = value << field.trailing_zeros();
        self.word.store(self.word.load(Relaxed) & !field | bits, Relaxed);
    }

    fn count(&self, field: u32) {
        self.set(field, (self.get(field) + 1).min(field >> field.trailing_zeros()));
    }

    /// Starts a new tracker.
    #[inline(always)]
    pub(super) fn reset(&self) {
        self.word.store(0, Relaxed);
        self.baseline.store(-1, Relaxed);
    }

    #[inline(always)]
    pub(super) fn note_child(&self) {
        // Every checkpoint beneath the tracker reads this cache line, so it is written only once.
        if !self.has_had_child() {
            self.set(HAD_CHILD, 1);
        }
    }

    /// Whether checkpoints beneath the tracker have no shortage to end, and no pause to consider.
    #[inline]
    pub fn is_calm(&self) -> bool {
        self.get(PHASE | PAUSES) == 0
    }

    pub fn phase(&self) -> Phase {
        [Phase::Within, Phase::Unsearched, Phase::Unwinding, Phase::Full][self.get(PHASE) as usize]
    }

    pub fn set_phase(&self, phase: Phase) {
        self.set(PHASE, phase as u32);
    }

    #[cfg(feature = "arbiter")]
    pub fn set_pauses(&self, pauses: bool) {
        self.set(PAUSES, pauses.into());
    }

    #[inline(always)]
    pub fn has_had_child(&self) -> bool {
        self.get(HAD_CHILD) != 0
    }

    pub fn limit_depth(&self) -> u32 {
        self.get(LIMIT_DEPTH)
    }

    pub fn set_limit_depth(&self, depth: u32) {
        self.set(LIMIT_DEPTH, depth);
    }

    pub fn baseline(&self) -> isize {
        self.baseline.load(Relaxed)
    }

    /// Searches write it without a lock. Two that race write nearly the same usage.
    pub fn set_baseline(&self, used: isize) {
        if self.baseline() != used {
            self.baseline.store(used, Relaxed);
        }
    }

    /// How often the tracker was cancelled, went over its limit, and failed a checkpoint for that.
    pub(super) fn counts(&self) -> [usize; 3] {
        [STOPS, OVERRUNS, FAILED_CHECKPOINTS].map(|field| self.get(field) as usize)
    }

    pub(super) fn count_failed_checkpoint(&self) {
        self.count(FAILED_CHECKPOINTS);
    }

    pub(super) fn count_stop(&self) {
        self.count(STOPS);
    }

    pub(super) fn count_overrun(&self) {
        self.count(OVERRUNS);
    }
}
