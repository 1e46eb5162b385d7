//! The gate, by which a thread that is about to `fork` waits until no update is half made.
//!
//! A thread that locks a node either has passed the gate, or holds its own table's lock and has seen
//! that the gate is open. So closing the gate, and then taking each table's lock once, leaves every
//! lock free for the child. The forking thread alone may go on.

use crate::ledger::base::sync::{Acquire, AtomicBool, AtomicIndex, Relaxed, Release, impl_empty};

/// In `inside`: a forking thread has the gate, or is waiting for those inside to leave.
const CLOSING: u32 = 1 << 31;

pub struct ForkGate {
    /// Set once nobody is inside. The tables' locks order it.
    is_closed: AtomicBool,
    /// How many threads have passed the gate, and [`CLOSING`].
    inside: AtomicIndex,
}
impl_empty!([] ForkGate { is_closed, inside });

/// Keeps the gate from closing. A thread must not take a second pass while it has one.
pub struct Pass<'g>(Option<&'g ForkGate>);

impl Pass<'_> {
    /// The pass of the thread that has closed the gate.
    pub const FORKING: Self = Self(None);
}

fn wait_until(relax: impl Fn(u32), is_done: impl Fn() -> bool) {
    let mut attempts: u32 = 0;
    while !is_done() {
        relax(attempts);
        attempts = attempts.saturating_add(1);
    }
}

impl ForkGate {
    /// Adds `amount` to `inside`, once no other thread is closing the gate.
    fn add_when_open(&self, amount: u32, relax: impl Fn(u32)) {
        let add = |inside: u32| (inside < CLOSING).then(|| inside + amount);
        // Acquire: partner of the Release in `open`.
        wait_until(relax, || self.inside.fetch_update(Acquire, Relaxed, add).is_ok());
    }

    pub fn enter(&self, relax: impl Fn(u32)) -> Pass<'_> {
        self.add_when_open(1, relax);
        Pass(Some(self))
    }

    #[inline(always)]
    pub fn is_closed(&self) -> bool {
        self.is_closed.load(Relaxed)
    }

    pub fn close(&self, relax: impl Fn(u32)) {
        self.add_when_open(CLOSING, &relax);
        // Acquire: partner of the Release in the drop of a `Pass`.
        wait_until(relax, || self.inside.load(Acquire) == CLOSING);
        self.is_closed.store(true, Relaxed);
    }

    pub fn open(&self) {
        self.is_closed.store(false, Relaxed);
        // Release: partner of the Acquire in `add_when_open`.
        self.inside.store(0, Release);
    }
}

impl Drop for Pass<'_> {
    #[inline]
    fn drop(&mut self) {
        // Release: partner of the Acquire in `close`.
        self.0.inspect(|gate| _ = gate.inside.fetch_sub(1, Release));
    }
}
