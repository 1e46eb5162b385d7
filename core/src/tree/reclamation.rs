//! What a driver that reclaims memory tells the checkpoints beneath it.

use crate::sync::{AtomicBool, AtomicIsize, AtomicU32, Relaxed, impl_empty};

/// Which growing work waits at its next poll.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pause {
    #[default]
    Nobody,
    Queries,
    QueriesAndLoads,
}

/// What a pass found, for one tracker's limit or for real memory.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Notice {
    pub pause: Pause,
    /// How far usage may pass the limit before checkpoints wait for another pass.
    pub slack: isize,
    /// What work has been asked to spill, and is expected to.
    pub promised: isize,
}

/// The last [`Notice`]. It has no lock, so a reader may see parts of two. That costs at most a
/// needless wait, or one that is put off to the next checkpoint.
pub struct Reclamation {
    /// How many drivers there are.
    pub drivers: AtomicU32,
    pause: AtomicU32,
    slack: AtomicIsize,
    promised: AtomicIsize,
}
impl_empty!([] Reclamation { drivers, pause, slack, promised });

impl Reclamation {
    /// `None` if nothing reclaims here.
    #[inline]
    pub fn notice(&self) -> Option<Notice> {
        (self.drivers.load(Relaxed) > 0).then(|| Notice {
            pause: match self.pause.load(Relaxed) {
                0 => Pause::Nobody,
                1 => Pause::Queries,
                _ => Pause::QueriesAndLoads,
            },
            slack: self.slack.load(Relaxed),
            promised: self.promised.load(Relaxed),
        })
    }

    /// Puts the next wait off until usage is `slack` past the limit, after a driver failed to come.
    pub fn postpone(&self, slack: isize) {
        self.slack.store(slack, Relaxed);
    }

    pub fn post(&self, notice: Notice) {
        self.pause.store(notice.pause as u32, Relaxed);
        self.slack.store(notice.slack, Relaxed);
        self.promised.store(notice.promised, Relaxed);
    }
}

/// What an arbiter tells checkpoints about real memory.
pub struct RealMemory {
    pub reclamation: Reclamation,
    /// The most real memory to use.
    pub limit: AtomicIsize,
    /// The least that checkpoints have seen in the root since the last pass.
    pub least_used: AtomicIsize,
    /// How far the root may rise from there before they wait for another. An allocator may keep
    /// what one thread freed while it takes new pages for another, which the root's usage hides.
    pub most_rise: AtomicIsize,
    /// Whether the soft thresholds were passed at the last pass, and whether the hard ones were.
    pub is_soft: AtomicBool,
    pub is_hard: AtomicBool,
}
impl_empty!([] RealMemory { reclamation, limit, least_used, most_rise, is_soft, is_hard });

impl RealMemory {
    /// Follows the end of the arbiter.
    pub fn forget(&self) {
        self.reclamation.drivers.store(0, Relaxed);
        self.is_soft.store(false, Relaxed);
        self.is_hard.store(false, Relaxed);
    }
}
