//! Keeping the books whole across `fork` (promise 7).
//!
//! The forking thread holds the ledger's lock and every other batch's, so by T1 no other thread
//! holds any lock, and the child gets a copy with no update half made. Its own batch stays free,
//! because other fork handlers may allocate.

use core::{mem, ptr};

use super::registry::Registry;
use super::{Batch, Books, Tables};
use crate::platform::{Context, Platform};
use crate::sync::Guard;

/// The books, with every other context locked out until this is dropped.
pub struct Stopped<'b, P: Platform, S: Tables> {
    books: &'b Books<P, S>,
    registry: Guard<'b, Registry>,
    /// The address of this context's batch.
    own: Option<usize>,
    holds_batches: bool,
}

impl<P: Platform, S: Tables> Books<P, S> {
    pub fn stop_others(&self, context: Option<&Context>) -> Stopped<'_, P, S> {
        // Even a context that has ended needs a batch now, or it would wait for its own lock.
        let own = self.batch_or_start(context).or_else(|| self.take_batch(context?));
        let own = own.map(|own| ptr::from_ref(own.batch).addr());
        let stopped = Stopped { books: self, registry: self.lock(), own, holds_batches: true };
        stopped.others().for_each(|batch| mem::forget(batch.leases.lock(P::relax)));
        stopped
    }
}

impl<'b, P: Platform, S: Tables> Stopped<'b, P, S> {
    fn others(&self) -> impl Iterator<Item = &'b Batch> + use<'b, P, S> {
        let own = self.own;
        let all = self.books.started(&self.registry);
        all.filter(move |batch| own != Some(ptr::from_ref(*batch).addr()))
    }

    fn unlock_others(&mut self) {
        if mem::take(&mut self.holds_batches) {
            // SAFETY: `stop_others` locked these batches and forgot the guards.
            self.others().for_each(|batch| unsafe { batch.leases.unlock() });
        }
    }

    /// In the child: publishes what the vanished threads deferred, and drops their reservations.
    pub fn retire_others(&mut self) {
        self.unlock_others();
        let books = self.books;
        for batch in self.others() {
            books.retire(&mut self.registry, batch);
        }
        books.recall_all(&self.registry);
        for level in books.tree.occupied(0) {
            let reserved = level.node.held().wrapping_sub(level.node.used());
            // Idle slots are not written, which would copy their pages.
            if reserved != 0 {
                books.tree.lock(level.node).hold(-reserved);
            }
        }
    }
}

impl<P: Platform, S: Tables> Drop for Stopped<'_, P, S> {
    fn drop(&mut self) {
        self.unlock_others();
    }
}
