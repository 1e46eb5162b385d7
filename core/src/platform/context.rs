//! What the ledger remembers about one thread or CPU.

use core::cell::Cell;
use core::ptr::NonNull;
use core::{fmt, mem};

/// The ledger's state for one thread or CPU, which a [`Platform`](super::Platform) keeps for it.
///
/// A new one is all zero bits, and it has no destructor, so it suits any thread-local storage.
#[repr(C)]
pub struct Context {
    /// The key of this context's batch in the ledger's table.
    pub(crate) batch: Cell<Option<NonNull<()>>>,
    /// Set once the context has been adopted or has ended, so that it does not ask again.
    pub(crate) asked_for_batch: Cell<bool>,
    /// How often the conformance suite has come by.
    #[cfg(feature = "testing")]
    pub(crate) probes: Cell<u16>,
    /// It is shut while anything needs to see each allocation.
    pub(crate) charge_gate: Gate,
    pub(crate) scope: Cell<ScopeState>,
    /// It is shut while a sampler needs to see each free.
    pub(crate) free_gate: Gate,
}

// SAFETY: only a ledger reaches the fields, inside `Platform::with_context`, which is exclusive.
unsafe impl Sync for Context {}
// SAFETY: the key refers to a batch, which is `Sync`.
unsafe impl Send for Context {}

impl Context {
    /// A context in the root's scope.
    pub const fn new() -> Self {
        Self {
            scope: Cell::new(ScopeState::ROOT),
            batch: Cell::new(None),
            charge_gate: Gate(Cell::new(0)),
            free_gate: Gate(Cell::new(0)),
            asked_for_batch: Cell::new(false),
            #[cfg(feature = "testing")]
            probes: Cell::new(0),
        }
    }

    /// Whether charges count for the root, and the scope is the root's and is not asking. The two
    /// words lie side by side, so this is one comparison.
    #[inline(always)]
    pub(crate) fn is_all_root(&self) -> bool {
        u64::from(self.scope.get().word) << 32 | u64::from(self.charge_gate.0.get()) == 1
    }

    /// Sets both gates.
    #[inline(always)]
    pub(crate) fn set_gates(&self, slot: Option<u32>) {
        self.charge_gate.set(slot);
        self.free_gate.set(slot);
    }
}

/// It shows no field, since only the context's own thread may read them.
impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Context").finish_non_exhaustive()
    }
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

/// The tracker that one of a global allocator's fast paths may count for. It is open only while
/// the context has a batch whose counter is for that tracker.
pub struct Gate(
    /// One more than the slot, or 0.
    Cell<u32>,
);

impl Gate {
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.0.get() != 0
    }

    #[inline(always)]
    pub fn is_for(&self, slot: u32) -> bool {
        u64::from(self.0.get()) == u64::from(slot) + 1
    }

    #[inline(always)]
    pub fn set(&self, slot: Option<u32>) {
        self.0.set(slot.map_or(0, |slot| slot + 1));
    }
}

/// The part of a context that belongs to the running task, and so moves with a context switch.
///
/// Its small parts are packed into words, which makes that move cheap.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ScopeState {
    /// The tracker's slot, and [`Self::ASKING`]. They share a word so that the fast path tests
    /// both with one comparison.
    pub word: u32,
    /// In the low byte, the interrupt level that entered the scope, which other levels do not see
    /// (promise 7). Then the flags below, and then [`Self::refusal`].
    flags: u32,
    /// While asking, the least size that counts; afterwards, what was requested.
    pub asked: usize,
    /// What the refusing tracker held, and its limit.
    pub refuser_used: isize,
    pub refuser_limit: isize,
}

impl ScopeState {
    /// In `word`: the next allocation of at least `asked` bytes is refusable.
    pub const ASKING: u32 = 1 << 31;
    /// Flag: refusable charges are treated as forced.
    pub const REFUSALS_OFF: u32 = 1 << 8;
    /// Flag: a sampler's observer is running, and must not be re-entered.
    pub const UNOBSERVED: u32 = 1 << 9;

    pub const ROOT: Self = Self { word: 0, flags: 0, asked: 0, refuser_used: 0, refuser_limit: 0 };

    /// The scope of `slot`, with no flags.
    #[inline(always)]
    pub fn of(slot: u32) -> Self {
        Self { word: slot, ..Self::ROOT }
    }

    /// The same tracker, with refusals as they are, entered anew at `level`.
    #[inline(always)]
    pub fn nested(&self, level: u8) -> Self {
        let inherited = self.flags & Self::REFUSALS_OFF;
        Self { word: self.slot(), flags: inherited | u32::from(level), ..Self::ROOT }
    }

    /// Field by field, since the compiler takes a whole copy through the stack several times.
    #[inline(always)]
    pub fn swap_with(&mut self, place: &Cell<Self>) {
        let mut other = place.get();
        mem::swap(&mut self.asked, &mut other.asked);
        mem::swap(&mut self.refuser_used, &mut other.refuser_used);
        mem::swap(&mut self.refuser_limit, &mut other.refuser_limit);
        mem::swap(&mut self.word, &mut other.word);
        mem::swap(&mut self.flags, &mut other.flags);
        place.set(other);
    }

    #[inline(always)]
    pub fn slot(&self) -> u32 {
        self.word & !Self::ASKING
    }

    #[inline(always)]
    pub fn is_asking(&self) -> bool {
        self.word & Self::ASKING != 0
    }

    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    #[cfg(not(loom))]
    pub fn flags_among(&self, flags: u32) -> u32 {
        self.flags & flags
    }

    #[inline(always)]
    pub fn set(&mut self, flag: u32, on: bool) {
        self.flags = if on { self.flags | flag } else { self.flags & !flag };
    }

    #[inline(always)]
    pub fn is_visible_at(&self, level: u8) -> bool {
        // Handlers leave their scopes before they return, so level 0 needs no comparison, and a
        // platform without interrupts pays nothing.
        level == 0 || level == self.flags as u8
    }

    /// If the asked-for allocation was refused, the refusing tracker's depth.
    pub fn refusal(&self) -> Option<u32> {
        (self.flags >> 16).checked_sub(1)
    }

    #[inline(always)]
    pub fn set_refusal(&mut self, depth: u32) {
        self.flags |= (depth + 1) << 16;
    }
}
