//! The order in which work is cancelled (V4).

use crate::tree::work::{Kind, Work};

/// Who goes first: the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// From the top bit down: whether it is not small, whether it is not a load, and its
    /// ratio of usage to soft limit if that is above 1.
    pub class: usize,
    pub bytes: isize,
}

impl Rank {
    const LARGE: usize = 1 << (usize::BITS - 1);
    const CHEAP_TO_RETRY: usize = Self::LARGE >> 1;
    const RATIO: usize = Self::CHEAP_TO_RETRY - 1;

    /// Work with less than 1% of `scale` is small.
    #[inline]
    pub(super) fn of(work: Option<&Work>, bytes: isize, scale: isize) -> Self {
        let soft_limit = work.and_then(|work| work.soft_limit_below(bytes));
        let mut class = soft_limit.map_or(0, |soft_limit| {
            // The ratio has 16 bits of fraction. Linux has no division wider than a word, so what
            // `bytes` cannot be shifted up by, the soft limit is shifted down by.
            let up: u32 = bytes.leading_zeros().min(16);
            let ratio = ((bytes as usize) << up).checked_div(soft_limit >> (16 - up));
            ratio.unwrap_or(usize::MAX).min(Self::RATIO)
        });
        if bytes.saturating_mul(100) >= scale {
            class |= Self::LARGE;
        }
        if work.is_none_or(|work| work.kind() != Kind::Load) {
            class |= Self::CHEAP_TO_RETRY;
        }
        Self { class, bytes }
    }

    pub(super) fn is_small(self) -> bool {
        self.class & Self::LARGE == 0
    }

    /// Whether it is of the same sort as `other`, and at least half as large.
    pub(super) fn is_like(self, other: Self) -> bool {
        let sort = |rank: Self| (rank.class & !Self::RATIO, rank.class & Self::RATIO != 0);
        sort(self) == sort(other) && self.bytes >= other.bytes / 2
    }
}
