//! Bytes on disk and held threads, in snapshots and metrics.

use heapledger::report::Collector;
use heapledger::{MIB, isolate};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::{eventually, filled, turn};

#[test]
fn the_tree_the_json_and_the_metrics_all_have_both() {
    let _turn = turn();
    let root = heapledger::root();
    let spilled = root.child("spilled").limit(MIB).overflow().build().unwrap();
    let _blocks = spilled.scope(|| [filled(2 * MIB), filled(4 * MIB)]);
    let stuck = root.child("stuck").limit(MIB).build().unwrap();
    isolate(&stuck, || filled(2 * MIB)).join().unwrap_err();
    eventually(|| root.snapshot().held_threads == 1);

    let tree = root.snapshot().to_string();
    assert!(tree.contains("root (and 6 MiB on disk)\n"), "{tree}");
    assert!(tree.contains("\nthreads held at a request that does not fit: 1"), "{tree}");
    assert!(spilled.snapshot().to_string().contains("spilled (and 6 MiB on disk)"));
    assert_eq!(spilled.totals().overruns, 1);

    let json = serde_json::to_value(root.snapshot()).unwrap();
    assert_eq!((&json["on_disk"], &json["held_threads"]), (&(6 * MIB).into(), &1.into()));

    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Collector::to_depth(1)));
    prometheus_text::encode(&mut page, &registry).unwrap();
    assert!(
        page.contains("\nheapledger_on_disk_bytes{tracker=\"root/spilled\"} 6291456\n"),
        "{page}"
    );
    assert!(page.contains("\nheapledger_held_threads 1\n"), "{page}");

    stuck.set_limit(None);
    eventually(|| root.snapshot().held_threads == 0);
}
