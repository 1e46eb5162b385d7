//! The memory that making one profile may take.

use std::collections::HashSet;
use std::sync::Arc;

/// Enough for a few hundred stacks with their names. A full heap is when a profile is most wanted.
const LEAST: usize = 512 << 10;

/// The bytes that are left to spend, and the names that have been paid for.
pub struct Budget {
    left: usize,
    names: HashSet<Arc<str>>,
}

impl Budget {
    /// A part of the room that the process has. `rivals` other threads are making profiles, and each
    /// takes half as much as the one before, so that together they take under half of the room.
    pub fn beside(rivals: usize) -> Self {
        let share: usize = (crate::report::room() / 4) >> rivals.min(31);
        Self { left: share.max(LEAST), names: HashSet::new() }
    }

    pub fn left(&self) -> usize {
        self.left
    }

    /// Returns whether `bytes` were left. If not, nothing is spent.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.left.checked_sub(bytes).map(|left| self.left = left).is_some()
    }

    /// The profile's one copy of `text`, unless there is no room for it.
    pub fn name(&mut self, text: &str) -> Option<Arc<str>> {
        if let Some(known) = self.names.get(text) {
            return Some(known.clone());
        }
        let name: Arc<str> = self.spend(text.len() + 64).then(|| text.into())?;
        self.names.insert(name.clone());
        Some(name)
    }
}
