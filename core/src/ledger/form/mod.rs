//! The operations that both forms of the ledger have, and the values that those operations take.
//!
//! The [direct](super::direct) form applies each charge at once, and is for firmware. The
//! [leased](super::leased) form defers charges, and is for kernels and processes. Handles, scopes
//! and allocators are written once, over the two traits here.
//!
//! A tracker is known by its *id*, which is what an owner tag holds. A method that is given a
//! context is called inside [`Platform::with_context`]. Every method is called with no lock held.
//!
//! An id may be stale or damaged, unless a method says that the caller has a handle. Such an id can
//! make a figure wrong, but it cannot crash or hang the ledger.

mod account;
mod change;
mod totals;

use core::ops::Deref;

pub use account::{Account, Settings, Stop};
pub use change::{Change, Mode, Phase, Refusal};
pub use totals::{Event, Totals};

use super::base::sync::Empty;
use super::port::{Context, Platform};

/// How many levels of trackers there can be below the root. It bounds the time under a lock.
pub const MAX_DEPTH: usize = if cfg!(loom) { 3 } else { 15 };

/// The root's id.
pub const ROOT: u32 = 0;

/// Every id is less than this, which leaves a tag a bit for a mark, and some values for no tracker.
pub const MAX_IDS: u32 = (1 << 31) - 16;

/// In place of an id: no tracker.
pub const NOBODY: u32 = u32::MAX;

/// A block is *small* below this size. Only small blocks take the fast path.
pub const SMALL_BELOW: usize = 4 << 10;

/// What each tracker stores for the features above the seam. Its [`Empty`] value is all zero bits.
pub trait State: Empty + Send + Sync + 'static {}

impl<D: Empty + Send + Sync + 'static> State for D {}

/// A tree of trackers, each of which stores a `D`.
pub trait Form<P: Platform, D>: Deferring + Empty + Sync {
    /// What a name is given as.
    type Name<'n>: Deref<Target = str> + Copy;

    fn platform(&self) -> &P;

    /// The account of the tracker `id`, or the root's if that tracker has none.
    fn account(&self, id: u32) -> &Account<D>;

    /// The parent of a tracker that owns a block, and that tracker's depth.
    fn place(&self, id: u32) -> (u32, u8);

    /// # Safety
    /// The caller has a handle on the tracker `id` or on a descendant, while it uses the name.
    unsafe fn name(&self, id: u32) -> &str;

    /// Starts a tracker with one handle, unless there is no room. The caller has a handle on
    /// `parent`. `prepare` is shown the account before anybody else can find it.
    fn build(
        &self,
        context: Option<&Context>,
        parent: u32,
        name: Self::Name<'_>,
        settings: &Settings,
        prepare: impl FnOnce(&Account<D>),
    ) -> Option<u32>;

    /// Tries to take back the room of one dropped tracker, after a build has failed `attempts` times.
    /// Returns false once every way has been tried on every tracker.
    fn reclaim(&self, attempts: u32) -> bool;

    /// Adds a handle on a tracker other than the root. The caller has a handle on that tracker or on
    /// a descendant.
    fn retain(&self, id: u32);

    /// Adds a handle on the tracker of a scope, and returns that tracker's id. If `id` is stale,
    /// that may be any tracker.
    fn retain_scope(&self, id: u32) -> u32;

    /// Removes a handle on a tracker other than the root.
    fn release(&self, id: u32);

    /// A new handle on the next older sibling of `after`, or on the newest child of `parent`. The
    /// caller has a handle on both.
    fn next_child(&self, context: Option<&Context>, parent: u32, after: Option<u32>)
    -> Option<u32>;

    /// How many handles the tracker `id` has, the ledger's own among them.
    fn handles(&self, id: u32) -> usize;

    /// The most that the tracker `id` may hold: its usage, with all that is reserved or may be deferred.
    /// The caller has a handle.
    fn held(&self, id: u32) -> usize;

    /// How many children of `id` are retired, and the bytes that those children own.
    fn retired_children(&self, id: u32) -> (usize, usize);

    /// Makes `change` at every tracker on its path, or at none (promise 3). If the tracker is gone,
    /// the change becomes the root's.
    ///
    /// The direct form must be called inside [`Platform::with_context`], here and in [`Self::credit`].
    /// The leased form enters the context itself, once for each step of a recall.
    fn charge(&self, change: &mut Change) -> Result<(), Refusal>;

    /// Credits `owner` and its ancestors, as far as the one beneath `until`. A credit of more than
    /// the owner holds is left out.
    fn credit(&self, owner: u32, bytes: isize, until: u32);

    /// How many credits have been left out.
    fn impossible_credits(&self) -> usize;

    /// Runs `f` under the lock that guards the account of `id`, on which the caller has a handle.
    fn locked<R>(&self, id: u32, f: impl FnOnce(&Account<D>) -> R) -> R;

    /// [`Self::locked`], with nothing deferred for the tracker. So the account's figures are exact,
    /// and no lease is validated or given a window until `f` has returned. A lease may be opened
    /// meanwhile, so a setting that leases copy must be stored before this call.
    fn exactly<R>(&self, id: u32, f: impl FnOnce(&Account<D>) -> R) -> R;

    /// Whether every tracker on the path of `id` is within its limit and [is calm](Account::is_calm).
    /// It may answer false for a path that is calm, since the checkpoint then
    /// [settles](Deferring::settle) and looks more closely.
    ///
    /// A form without leases keeps the default. Its accounts are exact, so the checkpoint reads them
    /// itself, with no lock and with interrupts on.
    #[inline(always)]
    fn is_calm(&self, _: Option<&Context>, _id: u32) -> bool {
        true
    }

    /// The usage of the tracker `id`, if that is more than its limit. The caller has a handle.
    fn usage_over_limit(&self, id: u32) -> Option<usize>;

    /// Counts an event of the tracker `id`, on which the caller has a handle.
    fn count(&self, id: u32, event: Event);

    /// The events of the tracker `id`. They include its descendants' if the form
    /// [has leases](Deferring::HAS_LEASES).
    fn events(&self, id: u32) -> Totals;
}

/// Whether a charge depends on its limits. If it does, only a validated lease may defer the charge.
#[derive(Clone, Copy)]
pub enum Caution {
    /// It does not, since the charge is forced.
    None,
    /// It does, since its caller can take a refusal.
    Refusable,
    /// The charge is a global allocator's request of this size, which a threshold may make refusable.
    Threshold(usize),
    /// The charge is such a request, in a scope that intercepts those that do not fit.
    Intercepted(usize),
}

/// Deferring charges, and reading or flushing the deferred ones. The defaults suit a form that defers nothing.
///
/// The first four methods wait for no lock, and do nothing if they fail.
pub trait Deferring {
    const HAS_LEASES: bool = false;

    /// The fast path: charges a small block to the scope, and returns the scope's id.
    #[inline(always)]
    fn charge_scope(
        &self,
        _: &Context,
        _bytes: isize,
        _admit: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        None
    }

    /// The fast path: credits `owner`, if that is the scope.
    #[inline(always)]
    fn credit_scope(&self, _: &Context, _owner: u32, _bytes: isize) -> bool {
        false
    }

    /// Charges any tracker that the context has a lease on.
    #[inline(always)]
    fn defer_charge(&self, _: &Context, _id: u32, _bytes: isize, _: Caution) -> bool {
        false
    }

    /// Credits any tracker that the context has a lease on.
    #[inline(always)]
    fn defer_credit(&self, _: &Context, _owner: u32, _bytes: isize) -> bool {
        false
    }

    /// Lets the fast path serve the context's scope, if the scope was charged last.
    #[inline(always)]
    fn open_fast_path(&self, _: &Context, _: Caution) {}

    /// Hears that the context leaves the scope of the tracker `id`, if only for an inner one.
    /// Returns whether the caller must then [settle](Self::settle).
    #[inline(always)]
    fn leave(&self, _: &Context, _id: u32) -> bool {
        false
    }

    /// Recalls the leases, if a late update of the running context has taken a tracker past its limit.
    #[inline(always)]
    fn settle(&self) {}

    /// What the contexts have deferred for the tracker `id`, on which the caller has a handle.
    fn deferred(&self, _id: u32) -> isize {
        0
    }

    /// Ends the running context's leases, and takes its table back.
    fn end_context(&self) {}

    /// Changes the most that one context may defer for the tracker. `None` restores the default.
    fn set_cap(&self, _id: u32, _cap: Option<usize>) {}

    /// Sets a second limit on the root, which only refusable charges heed, or lifts that limit.
    fn set_real_limit(&self, _bytes: Option<usize>) {}

    /// See [`Ledger::set_budget`](crate::Ledger::set_budget).
    fn set_budget(&self, _per_cpu: usize, _buffer: usize) {}

    /// The memory that the form takes outside its own value.
    fn mapped_bytes(&self) -> usize {
        0
    }
}
