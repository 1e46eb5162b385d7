//! The ceiling, which bounds a group by arithmetic alone: no clock, no search, and no trust in victims.
//!
//! Between a group's limit and its ceiling lies a band. The further up the band the group is, the
//! less a piece of work may hold and still grow, so the largest growing work fails first:
//!
//! | Usage is up the band by | 0 | 1/4 | 1/2 | 3/4 | 1 |
//! |---|---|---|---|---|---|
//! | Growing work may hold, of the limit | all | 1/8 | 1/64 | 1/512, and none is admitted | nothing passes |
//!
//! No checkpoint passes above the ceiling. So whatever lies above the ceiling was taken in steps
//! that had already begun: one for each thread.

/// How often the share halves across the band.
const HALVINGS: usize = 12;

/// How full a group is.
#[derive(Clone, Copy)]
pub struct Gauge {
    pub used: usize,
    pub limit: usize,
    pub ceiling: usize,
}

impl Gauge {
    /// A tracker's gauge, whose ceiling is 5/4 of its limit.
    pub fn new(used: usize, limit: usize) -> Self {
        Self { used, limit, ceiling: limit.saturating_add(limit / 4) }
    }

    /// The bytes above the limit.
    pub fn excess(self) -> usize {
        self.used.saturating_sub(self.limit)
    }

    /// Whether work that has `held` bytes may take another step.
    pub fn has_room(self, held: usize, progress: Progress) -> bool {
        let halvings: usize = self.excess() / ((self.ceiling - self.limit) / HALVINGS + 1);
        self.used <= self.ceiling
            && match progress {
                // New work has not been seen to grow. The top of the band is left to work that is under way.
                Progress::New => halvings < HALVINGS * 3 / 4,
                Progress::Growing => halvings == 0 || held <= self.limit >> halvings,
                Progress::Steady => true,
            }
    }
}

/// What work has done since the last checkpoint that it passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    /// It has passed none.
    New,
    Growing,
    /// It holds no more than it did then.
    Steady,
}
