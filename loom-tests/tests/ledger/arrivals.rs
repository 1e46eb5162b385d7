//! Children that are built and dropped without their parent's lock (promises 4 and 8).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use heapledger_loom_tests::{ModelTracker, Small, Thread, Wide, long_model, model};

fn names(parent: &ModelTracker) -> Vec<String> {
    parent.children().map(|child| child.name().into()).collect()
}

#[test]
fn a_walk_against_a_build() {
    model::<Small>(|ledger| {
        let racer = Thread::on(0).spawn(|| ledger.root().child("new").build().unwrap());
        assert!(names(&ledger.root()).iter().all(|name| name == "new"));
        let _new = racer.join();
        assert_eq!(names(&ledger.root()), ["new"]);
    });
}

#[test]
fn a_walk_against_the_last_handle_and_reuse() {
    long_model::<Small>(|ledger| {
        let root = ledger.root();
        let (_stays, goes) = (root.child("stays").build().unwrap(), root.child("goes").build());
        let racer = Thread::on(0).spawn(move || {
            drop(goes);
            drop(ledger.root().child("new").build());
        });
        let names = names(&root);
        racer.join();
        assert!(names.len() <= 2 && names.last().unwrap() == "stays", "{names:?}");
        assert!(["next", "last"].map(|name| root.child(name).build()).iter().all(Result::is_ok));
    });
}

#[test]
fn a_tracker_that_a_walk_finds_as_it_is_dropped_stays_listed() {
    model::<Small>(|ledger| {
        let old = ledger.root().child("old").build().unwrap();
        let racer = Thread::on(0).spawn(move || drop(old));
        let found = ledger.root().children().next();
        racer.join();
        assert_eq!(ledger.root().children().next(), found);
    });
}

#[test]
fn a_cancellation_against_a_build_wakes_the_new_tracker_or_is_seen_by_it() {
    struct Woken(AtomicBool);
    impl std::task::Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }
    model::<Small>(|ledger| {
        let tenant = ledger.root().child("tenant").build().unwrap();
        let woken = Arc::new(Woken(false.into()));
        let (parent, waker) = (tenant.clone(), woken.clone().into());
        let racer = Thread::on(0).spawn(move || {
            let mut waiting = Box::pin(parent.child("new").build().unwrap().cancelled());
            let poll = waiting.as_mut().poll(&mut std::task::Context::from_waker(&waker));
            (poll.is_ready(), waiting)
        });
        tenant.cancel();
        let ((saw_it, _waiting), _) = racer.join();
        assert!(saw_it || woken.0.load(Relaxed));
    });
}

#[test]
fn the_last_handle_against_a_build_through_another() {
    model::<Small>(|ledger| {
        let tenant = ledger.root().child("tenant").build().unwrap();
        let parent = tenant.clone();
        let racer = Thread::on(0).spawn(move || parent.child("new").build().unwrap());
        drop(tenant);
        let (new, _) = racer.join();
        let _later = ledger.root().child("later").build().unwrap();
        assert_eq!(new.path().as_str(), "root/tenant/new");
    });
}

#[test]
fn a_postponed_node_against_a_walk_is_taken_back_once() {
    long_model::<Wide>(|ledger| {
        let (root, holder) = (ledger.root(), Thread::on(0));
        let (old, (send, dropper)) =
            (root.child("old").build().unwrap(), std::sync::mpsc::channel());
        let id = old.id();
        holder.with_root_locked(move || {
            let dropper = Thread::on(1);
            dropper.run(|| drop(old));
            send.send(dropper).unwrap();
        });
        holder.run(|| ledger.charge(40_000)).unwrap();
        let dropper: Thread = dropper.try_recv().unwrap();
        let probe = root.child("probe").build().unwrap();
        assert_ne!(probe.id(), id, "the node was not postponed");
        let racer = dropper.spawn(|| ledger.end_context());
        assert_eq!(root.children().count(), 1);
        racer.join();
        let new = ["one", "other"].map(|name| root.child(name).build().unwrap());
        assert_eq!((new[0].id(), new[0].name(), new[1].name()), (id, "one", "other"));
    });
}
