//! Bytes on disk, in snapshots and metrics.

use heapledger::MIB;
use heapledger::report::Collector;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::{filled, turn};

#[test]
fn the_tree_the_json_and_the_metrics_all_have_them() {
    let _turn = turn();
    let root = heapledger::root();
    let spilled = root.child("spilled").limit(MIB).overflow().build().unwrap();
    let _blocks = spilled.scope(|| [filled(2 * MIB), filled(4 * MIB)]);

    let tree = root.snapshot().to_string();
    assert!(tree.contains("root (and 6 MiB on disk)\n"), "{tree}");
    assert!(spilled.snapshot().to_string().contains("spilled (and 6 MiB on disk)"));
    assert_eq!(spilled.totals().overruns, 1);

    let json = serde_json::to_value(root.snapshot()).unwrap();
    assert_eq!((&json["on_disk"], &json["held_threads"]), (&(6 * MIB).into(), &0.into()));

    let (mut registry, mut page) = (Registry::default(), String::new());
    registry.register_collector(Box::new(Collector::to_depth(1)));
    prometheus_text::encode(&mut page, &registry).unwrap();
    assert!(
        page.contains("\nheapledger_on_disk_bytes{tracker=\"root/spilled\"} 6291456\n"),
        "{page}"
    );
}
