//! The block pool's back-pressure. If a wake-up were lost, loom would report a deadlock.

use allocator_api2::alloc::Global;
use heapledger_core::collections::{BlockPool, Untracked};
use loom::future::block_on;
use loom::sync::Arc;
use loom::thread;

#[test]
fn waiters_for_the_only_block_each_get_their_turn() {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(3);
    builder.check(|| {
        let pool = Arc::new(BlockPool::try_new_in(1, 16, Untracked(Global)).unwrap());
        let held = pool.try_take().unwrap();
        let waiters = [pool.clone(), pool.clone()]
            .map(|pool| thread::spawn(move || block_on(pool.take()).len()));
        drop(held);
        assert_eq!(waiters.map(|waiter| waiter.join().unwrap()), [16, 16]);
        assert_eq!(pool.available(), 1);
    });
}
