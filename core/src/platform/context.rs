//! What the ledger remembers about one thread or CPU.

use core::cell::Cell;
use core::fmt;
use core::ptr::NonNull;

/// The ledger's state for one thread or CPU, which a [`Platform`](super::Platform) keeps for it.
///
/// A new one is all zero bits, and it has no destructor, so it suits any thread-local storage.
pub struct Context {
    pub(crate) scope: Cell<ScopeState>,
    /// The key of this context's batch in the ledger's table.
    pub(crate) batch: Cell<Option<NonNull<()>>>,
    /// Set once the context has asked for a batch or has ended, so that it does not ask again.
    pub(crate) asked_for_batch: Cell<bool>,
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
            asked_for_batch: Cell::new(false),
        }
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

/// The part of a context that belongs to the running task, and so moves with a context switch.
#[derive(Clone, Copy)]
pub struct ScopeState {
    /// The tracker's slot, and [`Self::ASKING`]. They share a word so that the fast path tests
    /// both with one comparison.
    pub word: u32,
    /// The interrupt level that entered the scope. Other levels do not see it (promise 7).
    pub level: u8,
    pub refusals_off: bool,
    /// A sampler's observer is running, and must not be re-entered.
    pub unobserved: bool,
    /// Why the asked-for allocation was refused, if it was, and at what depth.
    pub refused: Option<Reason>,
    pub refused_at: u8,
    /// While asking, the least size that counts; afterwards, what was requested.
    pub asked: usize,
    /// What the refusing tracker held, and its limit.
    pub refuser_used: isize,
    pub refuser_limit: isize,
}

/// Why a charge was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Limit = 1,
    /// It fits the limit, but real memory is short.
    Ceiling,
    /// There is no limit, but the counters cannot hold it.
    Size,
}

impl ScopeState {
    /// The next allocation of at least `asked` bytes is refusable.
    pub const ASKING: u32 = 1 << 31;

    pub const ROOT: Self = Self {
        word: 0,
        level: 0,
        refusals_off: false,
        unobserved: false,
        refused: None,
        refused_at: 0,
        asked: 0,
        refuser_used: 0,
        refuser_limit: 0,
    };

    #[inline]
    pub fn slot(&self) -> u32 {
        self.word & !Self::ASKING
    }

    #[inline]
    pub fn is_asking(&self) -> bool {
        self.word & Self::ASKING != 0
    }

    #[inline]
    pub fn is_visible_at(&self, level: u8) -> bool {
        // Handlers leave their scopes before they return, so level 0 needs no comparison, and a
        // platform without interrupts pays nothing.
        level == 0 || level == self.level
    }
}
