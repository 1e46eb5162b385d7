//! What the ledger remembers about one thread or CPU.

use core::cell::Cell;
use core::ptr::NonNull;
use core::{fmt, mem};

#[cfg(feature = "sample")]
use super::Countdown;

/// The ledger's state for one thread or CPU, which a [`Platform`](super::Platform) keeps for it.
///
/// A new one is all zero bits, and it has no destructor, so it suits any thread-local storage.
#[repr(C)]
pub struct Context {
    /// The key of this context's batch in the ledger's table of batches.
    pub(crate) batch: Cell<Option<NonNull<()>>>,
    /// The tracker whose allocations may take the fast path: the one that the batch's counter is
    /// for. It is nobody while anything watches that tracker's small blocks.
    pub(crate) fast_charges: FastPathOwner,
    /// The same for frees. It is nobody while there is a sampler.
    pub(crate) fast_frees: FastPathOwner,
    /// While a threshold or a sampler has closed those, the tracker that may take a second fast
    /// path, which heeds both. It is nobody where every allocation must be seen.
    pub(crate) watched: FastPathOwner,
    /// Whether that tracker or an ancestor has a threshold that small requests reach.
    pub(crate) may_refuse: Cell<bool>,
    /// Whether anything watches the path of the counter's tracker, if only for medium blocks.
    pub(crate) is_watched: Cell<bool>,
    /// Set once the context has been adopted or has ended, so that it does not ask again.
    pub(crate) asked_for_batch: Cell<bool>,
    /// It has found the ledger's lock taken, and has not restocked its spare slots since.
    pub(crate) needs_spares: Cell<bool>,
    /// The ledger's count of overdrafts when no tracker on that path was overdrawn.
    pub(crate) clear_at: Cell<u32>,
    #[cfg(feature = "sample")]
    pub(crate) countdown: Countdown,
    /// The running task's scope. It owns a handle on its tracker.
    pub(crate) scope: Cell<ScopeState>,
    pub(crate) request: Cell<Request>,
    /// How often the conformance suite has used this context.
    #[cfg(feature = "testing")]
    pub(crate) probes: Cell<u16>,
}

// SAFETY: only a ledger reaches the fields, inside `Platform::with_context`, which is exclusive.
unsafe impl Sync for Context {}
// SAFETY: the key refers to a batch, which is `Sync`.
unsafe impl Send for Context {}

impl Context {
    /// A context in the root's scope.
    pub const fn new() -> Self {
        Self {
            batch: Cell::new(None),
            fast_charges: FastPathOwner(Cell::new(0)),
            fast_frees: FastPathOwner(Cell::new(0)),
            watched: FastPathOwner(Cell::new(0)),
            may_refuse: Cell::new(false),
            is_watched: Cell::new(false),
            clear_at: Cell::new(0),
            #[cfg(feature = "sample")]
            countdown: Countdown::new(),
            scope: Cell::new(ScopeState::ROOT),
            request: Cell::new(Request::NONE),
            asked_for_batch: Cell::new(false),
            needs_spares: Cell::new(false),
            #[cfg(feature = "testing")]
            probes: Cell::new(0),
        }
    }

    /// Opens the fast paths to the tracker `id`, or with `None` closes them.
    #[inline(always)]
    pub(crate) fn set_fast_paths(&self, id: Option<u32>) {
        self.fast_charges.set(id);
        self.fast_frees.set(id);
        self.is_watched.set(false);
        self.watched.set(None);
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

/// The tracker that a global allocator's fast path may count for: one more than its id, or 0.
pub struct FastPathOwner(Cell<u32>);

impl FastPathOwner {
    #[inline(always)]
    pub fn is_anybody(&self) -> bool {
        self.0.get() != 0
    }

    #[inline(always)]
    pub fn is(&self, id: u32) -> bool {
        u64::from(self.0.get()) == u64::from(id) + 1
    }

    #[inline(always)]
    pub fn set(&self, id: Option<u32>) {
        self.0.set(id.map_or(0, |id| id + 1));
    }
}

/// Which tracker a task is in, and how its requests are treated.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ScopeState {
    /// The tracker's id, with [`Self::ASKING`] in the top bit. A scope that is asking so equals no
    /// id, and the fast path tests both with one comparison.
    pub id_and_asking: u32,
    /// In the low byte, the interrupt level that entered the scope. Above it, the flags below.
    flags: u32,
}

impl ScopeState {
    /// The context's [`Request`] has not been made yet.
    pub const ASKING: u32 = 1 << 31;
    /// Flag: refusable charges are treated as forced.
    pub const REFUSALS_OFF: u32 = 1 << 8;
    /// Flag: a sampler's observer is running, and must not be re-entered.
    pub const UNOBSERVED: u32 = 1 << 9;
    /// Flag: [`Self::ASKING`] came from the outer scope, and goes back to it when this one ends.
    pub const SHARES_REQUEST: u32 = 1 << 10;
    /// Flag: forced requests are intercepted, whether or not a tracker has opted in. It is no flag
    /// at all without the feature, so that the tests for it vanish.
    pub const INTERCEPTED: u32 = (cfg!(feature = "intercept") as u32) << 14;
    /// Flag: the request that was just refused was a forced one, and the port is yet to be asked.
    pub const OVERRAN: u32 = 1 << 15;

    pub const ROOT: Self = Self::new(0, 0);

    /// The scope of the tracker `id`, entered at this interrupt level, with no flags.
    #[inline(always)]
    pub const fn new(id: u32, interrupt_level: u8) -> Self {
        Self { id_and_asking: id, flags: interrupt_level as u32 }
    }

    #[inline(always)]
    pub fn id(self) -> u32 {
        self.id_and_asking & !Self::ASKING
    }

    #[inline(always)]
    pub fn is_asking(self) -> bool {
        self.id_and_asking & Self::ASKING != 0
    }

    #[inline(always)]
    pub fn asking(self, is_asking: bool) -> Self {
        Self { id_and_asking: self.id() | if is_asking { Self::ASKING } else { 0 }, ..self }
    }

    /// Those of `flags` that are set.
    #[inline(always)]
    pub fn among(self, flags: u32) -> u32 {
        self.flags & flags
    }

    #[inline(always)]
    pub fn has(self, flag: u32) -> bool {
        self.among(flag) != 0
    }

    #[inline(always)]
    pub fn with(self, flags: u32) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    #[cfg(any(not(loom), feature = "intercept"))]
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

/// The one allocation that [`Ledger::refusable`](crate::Ledger::refusable) asks about. A global
/// allocator can return only null, so it leaves the facts of a refusal here.
#[derive(Clone, Copy)]
pub struct Request {
    /// Until the request is made, the least size that counts as it. Then what was requested.
    pub size: usize,
    /// One more than the id of the tracker that refused, or 0. The request owns a handle on it.
    pub refuser: u32,
    /// What that tracker held, and its limit.
    pub used: isize,
    pub limit: isize,
}

impl Request {
    pub const NONE: Self = Self { size: 0, refuser: 0, used: 0, limit: 0 };

    /// Swaps field by field, since the compiler takes a whole copy through the stack several times.
    #[inline(always)]
    pub fn swap_with(&mut self, place: &Cell<Self>) {
        let mut other = place.get();
        mem::swap(&mut self.size, &mut other.size);
        mem::swap(&mut self.refuser, &mut other.refuser);
        mem::swap(&mut self.used, &mut other.used);
        mem::swap(&mut self.limit, &mut other.limit);
        place.set(other);
    }
}
