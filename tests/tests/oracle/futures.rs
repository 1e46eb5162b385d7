//! Futures in a scope, and waking them when they are cancelled.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

use heapledger_core::{Cause, Error};
use heapledger_tests::sim::{SimLedger, Thread};

use crate::child;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn poll<F: Future>(future: Pin<&mut F>, wakes: &Arc<Wakes>) -> Poll<F::Output> {
    future.poll(&mut Context::from_waker(&Waker::from(wakes.clone())))
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

#[test]
fn a_future_is_in_scope_on_poll_and_on_drop_and_not_between() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", None);
    Thread::on(&ledger, 0).run(|| {
        for polls in 0..2 {
            let before = query.used_exact();
            let guard = OnDrop(|| _ = ledger.charge(1));
            let mut run = Box::pin(query.run(async {
                let _guard = guard;
                ledger.charge(10).unwrap();
                pending::<()>().await;
            }));
            (0..polls).for_each(|_| assert!(poll(run.as_mut(), &Arc::default()).is_pending()));
            assert_eq!(ledger.current(), ledger.root());
            drop(run);
            assert_eq!(query.used_exact() - before, 10 * polls + 1);
        }
    });
}

#[test]
fn cancelling_wakes_every_future_parked_beneath() {
    let ledger = <SimLedger>::new();
    let tenant = child(&ledger.root(), "tenant", None);
    let (query, other) = (child(&tenant, "query", None), child(&ledger.root(), "other", None));
    let (stale, wakes) = (Arc::default(), Arc::default());
    let mut runs = Vec::from([&query, &query, &query, &tenant, &other].map(|tracker| {
        let mut run = Box::pin(tracker.run(pending::<()>()));
        assert!(poll(run.as_mut(), &stale).is_pending() && poll(run.as_mut(), &wakes).is_pending());
        run
    }));
    drop(runs.remove(1));
    tenant.cancel();
    assert_eq!((stale.0.load(Relaxed), wakes.0.load(Relaxed)), (0, 3));
    assert!(poll(runs.pop().unwrap().as_mut(), &wakes).is_pending());
    for mut run in runs {
        let Poll::Ready(Err(error)) = poll(run.as_mut(), &wakes) else { panic!("not stopped") };
        assert!(matches!(error, Error::Cancelled { cause: Cause::Requested, .. }));
        assert_eq!(error.to_string(), "root/tenant was cancelled: the program asked for it");
    }
    assert_eq!(Arc::strong_count(&wakes), 1);
}

#[test]
fn a_future_over_its_limit_is_dropped_unless_it_is_ready() {
    let ledger = <SimLedger>::new();
    let query = child(&ledger.root(), "query", Some(10));
    Thread::on(&ledger, 0).run(|| {
        let mut parks = pin!(query.run(async {
            let _held = query.charge(11);
            pending::<()>().await;
        }));
        let stopped = poll(parks.as_mut(), &Arc::default());
        assert!(matches!(stopped, Poll::Ready(Err(Error::OverLimit { used: 11, .. }))));
        assert_eq!(query.used_exact(), 0);

        let finishes = pin!(query.run(poll_fn(|_| Poll::Ready(query.charge(11)))));
        assert!(matches!(poll(finishes, &Arc::default()), Poll::Ready(Ok(_))));
    });
}
