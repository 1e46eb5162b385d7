//! The direct form, for firmware: one lock over a fixed array, and nothing deferred.
//!
//! A limit is exact for the plainest of reasons: one request is decided at a time. Where the
//! platform's critical section already shuts everybody out, that is the lock.
//!
//! 1. **Usage.** A tracker's `used` is its own bytes plus its descendants'. Its `reserved` is the
//!    room that was granted to blocks which the backend has yet to supply. A limit bounds their sum.
//! 2. **Lifetime.** A tracker keeps its node while it has a handle, a child or a byte. Freeing a
//!    block never releases a node. Builds take the slots in turn, and pass over each node that is kept.
//! 3. **Retirement.** With [records](records), a dropped tracker that has only bytes can give up its
//!    node too.

mod charge;
mod records;
mod tree;

pub use records::Record;

use self::records::Records;
use super::base::array::Array;
use super::base::sync::{
    AtomicIsize, AtomicU8, AtomicU16, AtomicWord, Guard, Lock, Relaxed, Shared, empty, impl_empty,
};
use super::form::{
    Account, Change, Deferring, Event, Form, ROOT, Refusal, Settings, State, Totals,
};
use super::port::{Context, Platform};

/// One tracker. Every field is written under the ledger's lock.
///
/// On a 32-bit target it takes 64 bytes, so that a shift finds a node.
#[repr(C)]
struct Node<D> {
    account: Account<D>,
    reserved: AtomicIsize,
    handles: AtomicWord,
    name: Shared<Option<&'static str>>,
    /// The ids of the newest child and of the next older and newer siblings, or 0 for none.
    first_child: AtomicU16,
    next: AtomicU16,
    previous: AtomicU16,
    /// Counts that stop at 255.
    cancellations: AtomicU8,
    failed_checkpoints: AtomicU8,
}
impl_empty!([D: State] Node<D> {
    account, reserved, handles, name, first_child, next, previous, cancellations, failed_checkpoints
});

/// A ledger with `N` nodes. `R` is its array of records, which may be empty.
#[repr(C)]
pub struct Direct<P, D, R, const N: usize> {
    platform: P,
    nodes: [Node<D>; N],
    lock: Lock<()>,
    /// The slot that a build looked at last.
    last_tried: AtomicU16,
    impossible_credits: AtomicWord,
    records: Records<R>,
}
impl_empty!([P: Platform, D: State, R: Array<Record>, const N: usize] Direct<P, D, R, N> = Self {
    platform: P::NEW,
    lock: empty!(),
    last_tried: empty!(),
    impossible_credits: empty!(),
    nodes: empty!(),
    records: empty!(),
});

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Direct<P, D, R, N> {
    /// Takes the ledger's lock. The caller is inside [`Platform::with_context`].
    #[inline(always)]
    fn lock(&self) -> Option<Guard<'_, ()>> {
        (!P::IS_EXCLUSIVE).then(|| self.lock.lock(P::relax))
    }

    #[inline(always)]
    fn exclusively<T>(&self, f: impl FnOnce() -> T) -> T {
        self.platform.with_context(|_| {
            let _lock = self.lock();
            f()
        })
    }

    /// The node of the tracker `id`. A number beyond the table stands for the root, so that a damaged
    /// tag cannot reach outside the table.
    #[inline(always)]
    fn node(&self, id: u32) -> &Node<D> {
        Array::get(&self.nodes, self.records.slot_of(id)).unwrap_or(Array::first(&self.nodes))
    }

    /// Whether a child of `id` has a node.
    #[inline(always)]
    pub fn has_children(&self, id: u32) -> bool {
        self.node(id).first_child.load(Relaxed) != 0
    }
}

impl<P, D, R, const N: usize> Deferring for Direct<P, D, R, N> {}

impl<P: Platform, D: State, R: Array<Record>, const N: usize> Form<P, D> for Direct<P, D, R, N> {
    type Name<'n> = &'static str;

    #[inline(always)]
    fn platform(&self) -> &P {
        &self.platform
    }

    #[inline(always)]
    fn account(&self, id: u32) -> &Account<D> {
        &self.node(id).account
    }

    #[inline(always)]
    fn place(&self, id: u32) -> (u32, u8) {
        let account: &Account<D> = self.account(id);
        self.records.place_of_retired(id).unwrap_or((account.parent(), account.depth()))
    }

    unsafe fn name(&self, id: u32) -> &str {
        // SAFETY: only a build in this node writes the name, which the caller's handle rules out.
        unsafe { self.node(id).name.get() }.unwrap_or_default()
    }

    #[inline]
    fn build(
        &self,
        _: Option<&Context>,
        parent: u32,
        name: &'static str,
        settings: &Settings,
        prepare: impl FnOnce(&Account<D>),
    ) -> Option<u32> {
        let _lock = self.lock();
        let (id, node) = self.add_child(parent)?;
        node.account.start(parent, self.account(parent), settings);
        // SAFETY: the node was vacant, so no handle keeps its name borrowed.
        unsafe { node.name.replace(Some(name)) };
        prepare(&node.account);
        Some(id)
    }

    #[inline]
    fn reclaim(&self, attempts: u32) -> bool {
        // A build itself takes the node of a tracker that owns nothing. Only a second round retires
        // trackers, since one that is retired loses its name.
        let rounds: usize = if Records::<R>::EXIST { 2 } else { 1 };
        if Records::<R>::EXIST && attempts as usize >= N {
            let next_node = || Array::get(&self.nodes, self.next_slot().into());
            self.exclusively(|| next_node().map(|node| self.try_vacate(node, true)));
        }
        (attempts as usize) < rounds * N
    }

    #[inline(never)]
    fn retain(&self, id: u32) {
        self.exclusively(|| self.node(id).add_handle());
    }

    #[inline]
    fn retain_scope(&self, id: u32) -> u32 {
        self.exclusively(|| {
            let node: &Node<D> = self.node(id);
            if node.handles.load(Relaxed) == 0 {
                return ROOT;
            }
            node.add_handle();
            id
        })
    }

    #[inline(never)]
    fn release(&self, id: u32) {
        self.exclusively(|| self.node(id).remove_handle());
    }

    fn next_child(&self, _: Option<&Context>, parent: u32, after: Option<u32>) -> Option<u32> {
        let _lock = self.lock();
        let link: &AtomicU16 =
            after.map_or(&self.node(parent).first_child, |id| &self.node(id).next);
        let child: u32 = Some(link.load(Relaxed)).filter(|id| *id != 0)?.into();
        self.node(child).add_handle();
        Some(child)
    }

    fn handles(&self, id: u32) -> usize {
        self.node(id).handles.load(Relaxed)
    }

    fn held(&self, id: u32) -> usize {
        self.exclusively(|| self.node(id).held().max(0) as usize)
    }

    fn retired_children(&self, id: u32) -> (usize, usize) {
        self.records.retired_children(id)
    }

    #[inline(always)]
    fn charge(&self, change: &mut Change) -> Result<(), Refusal> {
        let _lock = self.lock();
        self.apply(change)
    }

    #[inline(always)]
    fn credit(&self, owner: u32, bytes: isize, until: u32) {
        let _lock = self.lock();
        self.subtract(owner, bytes, until);
    }

    fn impossible_credits(&self) -> usize {
        self.impossible_credits.load(Relaxed)
    }

    #[inline]
    fn locked<T>(&self, id: u32, f: impl FnOnce(&Account<D>) -> T) -> T {
        self.exclusively(|| f(self.account(id)))
    }

    #[inline]
    fn exactly<T>(&self, id: u32, f: impl FnOnce(&Account<D>) -> T) -> T {
        self.locked(id, |account| {
            let was_over: bool = account.is_over_limit();
            let result: T = f(account);
            if account.is_over_limit() && !was_over {
                account.count_overrun();
            }
            result
        })
    }

    fn usage_over_limit(&self, id: u32) -> Option<usize> {
        let account: &Account<D> = self.account(id);
        Some(account.used()).filter(|used| *used > account.limit() as usize)
    }

    fn count(&self, id: u32, event: Event) {
        let node: &Node<D> = self.node(id);
        let add = |count: &AtomicU8| count.store(count.load(Relaxed).saturating_add(1), Relaxed);
        self.exclusively(|| match event {
            Event::Refusal => node.account.count_refusal(),
            Event::Overrun => node.account.count_overrun(),
            Event::Cancellation => add(&node.cancellations),
            Event::FailedCheckpoint => add(&node.failed_checkpoints),
        });
    }

    fn events(&self, id: u32) -> Totals {
        let node: &Node<D> = self.node(id);
        Totals {
            refusals: node.account.refusals.load(Relaxed),
            cancellations: node.cancellations.load(Relaxed).into(),
            overruns: node.account.overruns.load(Relaxed).into(),
            failed_checkpoints: node.failed_checkpoints.load(Relaxed).into(),
            forced_past_limit: 0,
        }
    }
}
