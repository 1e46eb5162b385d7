//! What the ledger remembers about one thread or CPU.

use core::cell::Cell;
use core::fmt;

use crate::ledger::base::array::Key;

/// The ledger's state for one thread or CPU, which a [`Platform`](super::Platform) keeps for it.
///
/// A new context is all zero bits and has no destructor, so it suits any thread-local storage.
#[repr(C)]
pub struct Context {
    /// The signed untracked counter of the scope's lease, while the fast path may use that counter.
    pub(crate) counter: Cell<Option<Key>>,
    /// How many more bytes the fast path may charge before the seam must hear of a block.
    pub(crate) countdown: Cell<isize>,
    /// The context's table of leases.
    pub(crate) table: Cell<Option<Key>>,
    /// The running task's scope.
    pub(crate) scope: Cell<ScopeState>,
    /// The tracker that the running task began in. The context owns a handle on that tracker.
    pub(crate) home: Cell<u32>,
    /// Set once the context has been adopted or has ended, so that it asks for no other table.
    pub(crate) has_asked_for_table: Cell<bool>,
    /// Set while this context has shut the others out for a `fork`.
    pub(crate) is_forking: Cell<bool>,
    pub(crate) request: Cell<Request>,
    /// Storage for the features above the seam.
    pub(crate) words: [Cell<u32>; 3],
}

// SAFETY: only a ledger reaches the fields, inside `Platform::with_context`, which is exclusive.
unsafe impl Sync for Context {}
// SAFETY: the keys refer to a table of leases, which is `Sync`.
unsafe impl Send for Context {}

impl Context {
    /// A context in the root's scope.
    pub const fn new() -> Self {
        Self {
            counter: Cell::new(None),
            countdown: Cell::new(0),
            table: Cell::new(None),
            scope: Cell::new(ScopeState::ROOT),
            home: Cell::new(0),
            has_asked_for_table: Cell::new(false),
            is_forking: Cell::new(false),
            request: Cell::new(Request::NONE),
            words: [const { Cell::new(0) }; 3],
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

/// Which tracker a task is in, and how its requests are treated.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ScopeState {
    /// The tracker's id. The scope only borrows a handle, so the id may be stale (see `scope`).
    pub id: u32,
    /// In the low byte, the interrupt level that entered the scope. Above that, the flags below.
    flags: u32,
}

impl ScopeState {
    /// The scope is inside `refusable`, whose [`Request`] has not been made yet.
    pub const AWAITS_REQUEST: u32 = 1 << 8;
    /// [`Self::AWAITS_REQUEST`] came from the outer scope, and goes back there when this scope ends.
    pub const SHARES_REQUEST: u32 = 1 << 9;
    /// Refusable charges are treated as forced.
    pub const REFUSALS_OFF: u32 = 1 << 10;
    /// Forced requests that do not fit go to the seam, whether or not a tracker has asked for that.
    pub const INTERCEPTED: u32 = 1 << 11;
    /// A callback that hears of blocks is running, and must not be re-entered.
    pub const UNOBSERVED: u32 = 1 << 12;
    /// A future is being polled, so a checkpoint must not sleep.
    pub const POLLING: u32 = 1 << 13;
    /// The flags that an inner scope takes from the outer one.
    pub const INHERITED: u32 = Self::REFUSALS_OFF | Self::INTERCEPTED | Self::POLLING;

    pub const ROOT: Self = Self::new(0, 0);

    /// The scope of the tracker `id`, entered at this interrupt level, with no flags.
    #[inline(always)]
    pub const fn new(id: u32, interrupt_level: u8) -> Self {
        Self { id, flags: interrupt_level as u32 }
    }

    /// Those of `flags` that are set.
    #[inline(always)]
    pub fn among(self, flags: u32) -> u32 {
        self.flags & flags
    }

    /// Whether any of `flags` is set.
    #[inline(always)]
    pub fn has(self, flags: u32) -> bool {
        self.among(flags) != 0
    }

    #[inline(always)]
    pub fn with(self, flags: u32) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    #[inline(always)]
    pub fn without(self, flags: u32) -> Self {
        Self { flags: self.flags & !flags, ..self }
    }

    /// Whether code at this interrupt level is in the scope. A handler is not in the scope that it
    /// interrupted (promise 7).
    #[inline(always)]
    pub fn is_visible_at(self, interrupt_level: u8) -> bool {
        // Handlers leave their scopes before they return, so level 0 needs no comparison, and a
        // platform without interrupts pays nothing.
        interrupt_level == 0 || interrupt_level == self.flags as u8
    }
}

/// The one allocation that [`Ledger::refusable`](crate::Ledger::refusable) lets the global allocator
/// refuse. That allocator can return only null, so it leaves the facts of a refusal here.
#[derive(Clone, Copy)]
pub struct Request {
    /// Until the request is made, the least size that counts as the request. Then what was requested.
    pub size: usize,
    /// The tracker that a refused request was for. The request owns a handle on that tracker.
    pub payer: u32,
    /// One more than the depth of the tracker that refused, or 0.
    pub refuser: u32,
    /// What the refuser held, and its limit.
    pub used: isize,
    pub limit: isize,
}

impl Request {
    pub const NONE: Self = Self { size: 0, payer: 0, refuser: 0, used: 0, limit: 0 };
}
