//! Snapshots and lists of holders.

use heapledger::{KIB, MIB};
use heapledger_tests::sim::{SimLedger, Thread};
use serde_json::json;

#[test]
fn the_tree_shows_every_byte_once() {
    let ledger = <SimLedger>::new();
    let root = ledger.root();
    let acme = root.child("acme").limit(8 * MIB).build().unwrap();
    let small = root.child("表").build().unwrap();
    let queries = [1, 3, 2, 4].map(|n| acme.child(&format!("q-{n}")).build().unwrap());
    let _held = [(0, 100), (1, 3072), (2, 200), (3, 724)].map(|(n, k)| queries[n].charge(k * KIB));
    let _own = [(&root, 1023), (&acme, 2048), (&small, 512)].map(|(it, k)| it.charge(k * KIB));
    acme.try_charge(4 * MIB).unwrap_err();
    let thread = Thread::on(&ledger, 0);
    let gone = root.child("gone").build().unwrap();
    thread.run(|| {
        gone.scope(|| ledger.charge(511 * KIB)).unwrap();
        drop(gone);
        ledger.flush();
        // The first charge opens the lease, and the second is deferred in it.
        ledger.charge(KIB).and(ledger.charge(KIB)).unwrap();
    });

    let mut snapshot = root.snapshot();
    assert_eq!(snapshot.overhead, Some(ledger.overhead()));
    (snapshot.resident, snapshot.overhead) = (Some(10 * MIB), Some(20 * KIB));
    let expected = "       used         peak        limit   share  refusals  tracker
      8 MiB        8 MiB            -  100.0%         0  root
      6 MiB        6 MiB        8 MiB   75.0%         1  ├─ acme
      3 MiB        3 MiB            -   37.5%         0  │  ├─ q-3
      2 MiB                             25.0%            │  ├─ (own)
    724 KiB      724 KiB            -    8.8%         0  │  ├─ q-4
    300 KiB                              3.6%            │  └─ (2 more)
   1.00 MiB                             12.5%            ├─ (no scope)
    512 KiB      512 KiB            -    6.2%         0  ├─ 表
    511 KiB                              6.2%            └─ (1 more)
dropped trackers that own bytes: 1, with 511 KiB
untracked in threads until now, and included above: +1 KiB
the ledger's own memory, not included above: 20 KiB
tracked: 8 MiB, or 80.0% of 10 MiB resident";
    assert_eq!(format!("{snapshot:.2}"), expected);
    assert!(snapshot.to_string().contains("6.2%         0  └─ gone (dropped)\n"), "{snapshot}");
}

#[test]
fn a_long_list_is_cut_short() {
    let ledger = <SimLedger>::new();
    let child = |bytes| ledger.root().child("query").build().unwrap().charge(bytes);
    let _held: Vec<_> = (1..=30).map(child).collect();
    for text in [ledger.root().snapshot().to_string(), ledger.root().holders().to_string()] {
        assert_eq!(text.matches("query").count(), 10, "{text}");
        let last = text.lines().rfind(|line| !line.starts_with("the ledger")).unwrap();
        assert!(last.ends_with("(20 more)") && last.contains(" 210 B "), "{text}");
    }
}

#[test]
fn dropped_trackers_of_one_name_share_a_line() {
    let tenant = crate::top("shared-line");
    let request = |_| tenant.child("request").build().unwrap().scope(|| vec![1u8; 4 * KIB]);
    let _kept = [(); 30].map(request);
    let text = tenant.snapshot().to_string();
    let lines: Vec<Vec<_>> = text.lines().map(|line| line.split_whitespace().collect()).collect();
    assert_eq!(lines[2].join(" "), "120 KiB 100.0% └─ request (30 dropped)");
    assert_eq!(lines[3].join(" "), "dropped trackers that own bytes: 30, with 120 KiB");
}

#[test]
fn a_refusal_lists_the_holders_beneath_the_refuser() {
    let ledger = <SimLedger>::new();
    let tenant = ledger.root().child("acme").limit(1000).build().unwrap();
    let [hog, asker] = ["hog\n", "asker"].map(|name| tenant.child(name).build().unwrap());
    let _held = [hog.charge(700), asker.charge(100), ledger.root().charge(5000)];

    let refusal = asker.try_charge(300).unwrap_err();
    assert_eq!(
        asker.holders_behind(&refusal).to_string(),
        "      700 B   87.5%  root/acme/hog\\n\n      100 B   12.5%  root/acme/asker"
    );
    let unnamed = asker.holders_behind(&heapledger::Error::TooLarge);
    assert_eq!((unnamed.len(), &*unnamed[0].path, unnamed[0].bytes), (3, "root", 5000));
}

#[test]
fn finished_work_says_what_it_left_behind() {
    let query = crate::top("finished");
    let left = query.child("sort").build().unwrap().scope(|| vec![1u8; MIB]);
    assert_eq!(query.holders().to_string(), "      1 MiB  100.0%  root/finished/sort (dropped)");
    drop(left);
    assert_eq!(query.holders().to_string(), "nothing is held");
}

#[test]
fn a_report_costs_a_full_tracker_nothing() {
    let full = heapledger::root().child("full").limit(0).refuse_from(0).build().unwrap();
    let (snapshot, _holders) =
        full.scope(|| (heapledger::report::snapshot(), heapledger::root().holders()));
    assert!(snapshot.resident.unwrap() > 0);
    assert_eq!((full.peak(), full.refusals()), (0, 0));
}

#[test]
fn json_has_the_documented_fields() {
    let ledger = <SimLedger>::new();
    let tenant = ledger.root().child("a\"\n").limit(10).build().unwrap();
    let _held = tenant.charge(12);
    tenant.try_charge(1).unwrap_err();
    let totals = json!({"refusals": 1, "cancellations": 0, "overruns": 1, "failed_checkpoints": 0, "forced_past_limit": 2});
    let expected = json!({
        "version": 1, "deferred": 0, "resident": null, "name": "root", "used": 12, "peak": 12,
        "limit": null, "refusals": 0, "dropped": false, "totals": totals,
        "overhead": ledger.overhead(), "cached": 0, "held_threads": 0, "on_disk": 0, "retained": 0, "merged": 0,
        "cancelled": null, "unnamed": 0, "unnamed_bytes": 0,
        "children": [{
            "name": "a\"\n", "used": 12, "peak": 12, "limit": 10, "refusals": 1, "dropped": false,
            "on_disk": 0, "retained": 0, "merged": 0,
            "totals": totals, "cancelled": null, "unnamed": 0, "unnamed_bytes": 0, "children": [],
        }],
    });
    assert_eq!(serde_json::to_value(ledger.root().snapshot()).unwrap(), expected);
}

#[test]
fn a_report_prints_in_a_full_tracker_with_a_threshold() {
    use std::fmt::Write;
    let tenant = crate::top("printed");
    let request = |n: usize| tenant.child(["a", "b"][n % 2]).build().unwrap().scope(|| Box::new(n));
    let (_kept, _live) = ((0..600).map(request).collect::<Vec<_>>(), tenant.child("live").build());
    let full = heapledger::root().child("full").limit(0).refuse_from(0).build().unwrap();
    let mut text = String::with_capacity(MIB);
    full.scope(|| write!(text, "{}\n{}", tenant.snapshot(), tenant.holders())).unwrap();
    assert!(text.contains("live") && text.contains("root/printed/"), "{text}");
    assert_eq!((full.peak(), full.refusals()), (0, 0));
}

#[test]
fn retained_is_what_ended_work_still_owns() {
    let tenant = crate::top("retaining");
    let build = |parent: &heapledger::Tracker| parent.child("work").build().unwrap();
    let block = |tracker: &heapledger::Tracker, kib| tracker.scope(|| vec![1u8; kib * KIB]);
    let (running, finished, cancelled) = (build(&tenant), build(&tenant), build(&tenant));
    let (part_of_finished, dropped) = (build(&finished), build(&tenant));
    let outlives_its_parent = build(&dropped);
    let _in_flight =
        [&tenant, &running, &cancelled, &outlives_its_parent].map(|it| block(it, 1024));
    let left = [
        block(&finished, 16),
        block(&part_of_finished, 32),
        block(&dropped, 64),
        block(&build(&running), 128),
    ];
    finished.finish();
    cancelled.cancel();
    drop(dropped);
    assert_eq!([&tenant, &running, &finished].map(|it| it.retained() / KIB), [240, 128, 32]);
    assert_eq!(tenant.snapshot().retained, 240 * KIB);
    drop(left);
    assert_eq!(tenant.retained(), 0);
}

#[test]
fn a_tenant_that_leaks_through_many_requests_heads_the_holders() {
    // The last count is more than keep their names.
    for (requests, has_one_name) in [(600, true), (600, false), (5000, true)] {
        let top = crate::top("leaks");
        let [leaker, innocent] = ["leaker", "innocent"].map(|it| top.child(it).build().unwrap());
        let request = |n: usize| {
            let name = format!("request-{}", if has_one_name { 0 } else { n });
            leaker.child(&name).build().unwrap().scope(|| vec![1u8; 16 * KIB])
        };
        let _kept = ((0..requests).map(request).collect::<Vec<_>>(), innocent.charge(MIB));
        let holders = top.holders();
        assert!(holders[0].path.starts_with("root/leaks/leaker/"), "{holders}");
        let dropped = || holders.iter().filter(|holder| holder.dropped);
        assert_eq!(dropped().map(|holder| holder.trackers).sum::<usize>(), requests);
        assert_eq!(dropped().map(|holder| holder.bytes).sum::<usize>(), requests * 16 * KIB);
        assert_eq!([leaker.retained(), top.retained()], [requests * 16 * KIB; 2]);
    }
}
