//! What one charge does to each tracker on a path, and the facts of a refusal.

use super::NOBODY;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// The charge is counted whatever the limits are.
    Forced,
    /// The charge is made only if it fits under every limit on its path.
    Refusable,
}

/// A backend may fail after the ledger has granted a refusable request. So such a request first
/// *reserves* room, which no usage or peak includes, and then commits or aborts (promise 3).
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// The bytes are used at once.
    Immediate,
    Reserve,
    Commit,
    Abort,
}

/// A number of bytes for each tracker from `id` up to the root.
///
/// A block that grows in another tracker's scope moves there. The ancestors that its old and its
/// new owner share have counted the old bytes already, and see only the growth (promise 2).
#[derive(Clone, Copy)]
pub struct Change {
    pub id: u32,
    /// What the trackers beneath `common` get.
    pub bytes: isize,
    /// The old bytes of a block that moves, which `common` and its ancestors do not get.
    pub moved: isize,
    /// The nearest ancestor of both owners, or [`NOBODY`] if nothing moves.
    pub common: u32,
    pub mode: Mode,
    pub phase: Phase,
}

impl Change {
    /// An immediate change of the same `bytes` for every tracker on the path.
    #[inline(always)]
    pub fn new(id: u32, bytes: isize, mode: Mode) -> Self {
        Self { id, bytes, moved: 0, common: NOBODY, mode, phase: Phase::Immediate }
    }

    /// Steps up to the tracker `id`. `bytes` is then what that tracker gets.
    #[inline(always)]
    pub fn arrive_at(&mut self, id: u32) {
        if id == self.common {
            (self.bytes, self.common) = (self.bytes - self.moved, NOBODY);
        }
    }

    /// What the change adds to the usage, and to the reservations.
    #[inline(always)]
    pub fn used_and_reserved(&self) -> (isize, isize) {
        match self.phase {
            Phase::Immediate => (self.bytes, 0),
            Phase::Reserve => (0, self.bytes),
            Phase::Commit => (self.bytes, -self.bytes),
            Phase::Abort => (0, -self.bytes),
        }
    }

    /// Gives the change to the root, in place of a tracker that is gone.
    pub fn redirect_to_root(&mut self) {
        self.id = super::ROOT;
        if self.common != NOBODY {
            self.common = super::ROOT;
        }
    }
}

/// The facts of a refusal.
#[derive(Clone, Copy)]
pub struct Refusal {
    /// The depth of the tracker that refused, which is on the path of the charge.
    pub depth: u8,
    /// What the charge would have added to that tracker.
    pub requested: isize,
    pub used: isize,
    pub limit: isize,
}
