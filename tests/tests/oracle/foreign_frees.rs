//! Frees of blocks that are not the current scope's.

use heapledger_core::{Batched, KIB, MIB, Tag};
use heapledger_tests::sim::{SimLedger, SimTracker, Thread};

use crate::{child, figures};

fn tag_of<S: heapledger_core::Storage>(ledger: &SimLedger<S>, tracker: &SimTracker<'_, S>) -> Tag {
    Thread::on(ledger, 0).run(|| tracker.scope(|| ledger.charge(0).unwrap()))
}

#[test]
fn a_shared_ancestor_peaks_between_two_foreign_frees() {
    let ledger: Box<SimLedger> = Box::default();
    let tenant = child(&ledger.root(), "tenant", None);
    let [owner, other] = ["owner", "other"].map(|name| child(&tenant, name, None));
    let mut old: Vec<_> = (0..3).map(|_| owner.charge(100).unwrap()).collect();
    Thread::on(&ledger, 0).run(|| {
        other.scope(|| {
            old.pop();
            drop(other.charge(150));
            old.pop();
            drop(other.charge(200));
            old.pop();
        });
    });
    assert_eq!([&tenant, &owner, &other].map(figures), [(0, 350), (0, 300), (0, 200)]);
}

#[test]
fn a_free_far_past_the_edge_is_published_at_once() {
    for foreign in [false, true] {
        let ledger: Box<SimLedger> = Box::default();
        let [owner, other] = ["owner", "other"].map(|name| child(&ledger.root(), name, None));
        let [small, large] = [10, 100 * MIB].map(|bytes| owner.charge(bytes).unwrap());
        let thread = Thread::on(&ledger, 0);
        thread.run(|| {
            drop(owner.charge(1));
            if foreign { &other } else { &owner }.scope(|| {
                drop((small, large));
                assert_eq!((owner.used(), ledger.root().used()), (0, 0));
            });
        });
    }
}

#[test]
fn charges_and_foreign_frees_together_stay_inside_every_bound() {
    // The owner's cap, the shared tenant's, and the budget: each in turn is the narrowest.
    for (owner_cap, tenant_cap, budget) in [(300, MIB, MIB), (MIB, 300, MIB), (MIB, MIB, 300)] {
        for seed in 1..40usize {
            let ledger: Box<SimLedger> = Box::default();
            ledger.set_budget(budget, 100);
            let tenant = ledger.root().child("tenant").cap(tenant_cap).build().unwrap();
            let owners = ["one", "two"].map(|it| tenant.child(it).cap(owner_cap).build().unwrap());
            let running = child(&tenant, "running", None);
            let tags = [&owners[0], &owners[1], &running].map(|tracker| {
                std::mem::forget(tracker.charge(MIB));
                tag_of(&ledger, tracker)
            });
            let mut truth = [MIB; 3];
            Thread::on(&ledger, 0).run(|| {
                running.scope(|| {
                    for step in 0..100 {
                        let (choice, bytes) = (step * seed / 7 % 4, 1 + step * seed * 13 % 90);
                        match tags.get(choice) {
                            Some(tag) => {
                                ledger.credit(*tag, bytes);
                                truth[choice] -= bytes;
                            }
                            None => {
                                ledger.charge(3 * bytes).unwrap();
                                truth[2] += 3 * bytes;
                            }
                        }
                        assert!((0..2).all(|at| owners[at].used() - truth[at] <= owner_cap));
                        let lag = tenant.used().abs_diff(truth.iter().sum());
                        assert!(lag <= tenant_cap.min(budget + 100));
                    }
                });
            });
        }
    }
}

/// Room for two trackers beneath the root.
type TwoSlots = Batched<3, 2, 2>;

#[test]
fn a_free_reaches_the_new_holder_of_a_slot_that_an_idle_counter_was_for() {
    for is_foreign in [false, true] {
        let ledger: Box<SimLedger<TwoSlots>> = Box::default();
        let (root, idle) = (ledger.root(), Thread::on(&ledger, 0));
        let [other, old] = ["other", "old"].map(|name| root.child(name).build().unwrap());
        let slot = tag_of(&ledger, &old);
        let last = old.charge(40).unwrap();
        idle.run(|| {
            let _charged = if is_foreign { &other } else { &old }.charge(30);
            drop(last);
        });
        drop(old);
        let new = root.child("new").build().unwrap();
        assert_eq!(tag_of(&ledger, &new), slot);
        let [first, _second] = [7, 500].map(|bytes| new.charge(bytes).unwrap());
        idle.run(|| drop(first));
        assert_eq!([&root, &new, &other].map(|it| it.used_exact()), [500, 500, 0]);
    }
}

#[test]
fn reusing_a_dropped_owners_slot_does_not_count_the_scopes_bytes_twice() {
    let ledger: Box<SimLedger<TwoSlots>> = Box::default();
    let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
    let [running, old] = ["running", "old"].map(|name| root.child(name).build().unwrap());
    let last = old.charge(40).unwrap();
    drop(old);
    thread.run(|| {
        running.scope(|| {
            ledger.charge(100).unwrap();
            drop(last);
            root.child("new").build().unwrap();
        });
    });
    assert_eq!([&root, &running].map(figures), [(100, 140), (100, 100)]);
}

#[test]
fn a_tag_that_was_never_given_out_leaves_the_counter_whole() {
    let ledger: Box<SimLedger> = Box::default();
    let [owner, other] = ["owner", "other"].map(|name| child(&ledger.root(), name, None));
    let held = owner.charge(KIB).unwrap();
    Thread::on(&ledger, 0).run(|| {
        other.scope(|| {
            ledger.credit(Tag::from(u32::MAX), 24);
            drop(held);
        });
    });
    assert_eq!([&owner, &other].map(|it| it.used_exact()), [0, 0]);
}

#[test]
fn a_tag_that_was_never_given_out_does_not_touch_its_slots_first_tracker() {
    // The table has slot 2, and grows to have slot 500.
    for (slot, in_thread) in [(500, true), (500, false), (2, true), (2, false)] {
        let ledger: Box<SimLedger> = Box::default();
        let (root, thread) = (ledger.root(), Thread::on(&ledger, 0));
        let _held = child(&root, "first", None).charge(KIB).unwrap();
        let credit = || ledger.credit(Tag::from(slot), 24);
        if in_thread {
            thread.run(credit)
        } else {
            credit()
        }
        let later: Vec<_> = (0..500).map(|_| child(&root, "later", None)).collect();
        drop(thread);
        assert!(later.iter().any(|it| tag_of(&ledger, it) == Tag::from(slot)));
        assert_eq!(root.used_exact(), KIB - 24);
    }
}
