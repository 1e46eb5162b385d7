//! Trackers that are built and dropped while the ledger's lock is taken (promises 4 and 8).

use heapledger_core::{Growing, Ledger};
use heapledger_loom_tests::{Loom, ModelTracker, SystemPages, Thread, long_model};
use loom::sync::Arc;
use loom::sync::atomic::{AtomicBool, Ordering::Relaxed};

type Tables = Growing<SystemPages>;

/// A tenant that has had a child, and a thread with a spare slot.
fn tenant_and_builder(ledger: &'static Ledger<Loom, Tables>) -> (ModelTracker<Tables>, Thread) {
    let (tenant, thread) = (ledger.root().child("tenant").build().unwrap(), Thread::on(0));
    let first = thread.run(|| tenant.child("first").build().unwrap());
    let lock = ledger.audit().hold_lock();
    thread.run(|| drop(first));
    drop(lock);
    thread.run(|| drop(tenant.child("second").build()));
    (tenant, thread)
}

#[test]
fn a_walk_against_a_build() {
    long_model::<Tables>(|ledger| {
        let (tenant, thread) = tenant_and_builder(ledger);
        let parent = tenant.clone();
        let names = || tenant.children().map(|it| it.name().into()).collect::<Vec<String>>();
        let racer = thread.spawn(move || parent.child("new").build().unwrap());
        ledger.flush();
        assert!(names().iter().all(|name| name == "new"));
        let _new = racer.join();
        assert_eq!(names(), ["new"]);
    });
}

#[test]
fn a_cancellation_against_a_build_wakes_the_new_tracker_or_is_seen_by_it() {
    long_model::<Tables>(|ledger| {
        struct Woken(Arc<AtomicBool>);
        impl std::task::Wake for Woken {
            fn wake(self: std::sync::Arc<Self>) {
                self.0.store(true, Relaxed);
            }
        }
        let ((tenant, thread), woken) = (tenant_and_builder(ledger), Arc::<AtomicBool>::default());
        let (parent, waker) = (tenant.clone(), std::sync::Arc::new(Woken(woken.clone())).into());
        let racer = thread.spawn(move || {
            let mut waiting = Box::pin(parent.child("new").build().unwrap().cancelled());
            let poll = waiting.as_mut().poll(&mut std::task::Context::from_waker(&waker));
            (poll.is_ready(), waiting)
        });
        tenant.cancel();
        let ((saw_it, _waiting), _) = racer.join();
        assert!(saw_it || woken.load(Relaxed));
    });
}

#[test]
fn a_review_of_the_parent_against_a_build_that_has_its_last_handle() {
    long_model::<Tables>(|ledger| {
        let (tenant, thread) = tenant_and_builder(ledger);
        // The tenant joins the queue, and gets a handle again before it is reviewed.
        let mut walk = ledger.root().children();
        let kept = tenant.child("kept").build();
        drop(tenant);
        let parent = walk.next().unwrap();
        drop((walk, kept));
        let racer = thread.spawn(move || parent.child("new").build().unwrap());
        drop(ledger.root().child("other").build());
        let (new, thread) = racer.join();
        thread.run(|| ledger.end_context());
        let _later = ledger.root().child("later").build().unwrap();
        assert_eq!(new.path().as_str(), "root/tenant/new");
    });
}
