//! The Prometheus collector.

use heapledger::report::Collector;
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;

use crate::top;

/// The samples of `metric` whose path starts with `root/{under}`, from that path's end on.
fn scrape(depth: usize, metric: &str, under: &str) -> Vec<String> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector::to_depth(depth).largest(usize::MAX)));
    let mut page = String::new();
    prometheus_text::encode(&mut page, &registry).unwrap();
    let start = format!("heapledger_{metric}{{tracker=\"root/{under}");
    page.lines().filter_map(|line| line.strip_prefix(&start)).map(String::from).collect()
}

#[test]
fn counters_keep_the_events_of_trackers_that_are_cut_off_or_gone() {
    let tenant = top("events");
    for round in 1..=3 {
        for _ in 0..500 {
            let query = tenant.child("query").limit(10).build().unwrap();
            query.try_charge(11).unwrap_err();
            query.try_charge(12).unwrap_err();
            drop(query.charge(17));
            query.cancel();
        }
        let counters =
            [("refusals", 1000), ("cancellations", 500), ("forced_past_limit_bytes", 3500)];
        for (counter, each_round) in counters {
            let samples = scrape(1, &format!("{counter}_total"), "events");
            assert_eq!(samples, [format!("\"}} {}", round * each_round)], "{counter}");
        }
    }
}

#[test]
fn trackers_with_one_path_are_one_series() {
    let tenant = top("twins");
    let twins = [100, 200].map(|limit| tenant.child("query").limit(limit).build().unwrap());
    let _held = [twins[0].charge(5), twins[1].charge(7), tenant.charge(1)];
    assert_eq!(scrape(2, "used_bytes", "twins"), ["\"} 13", "/query\"} 12"]);
    assert_eq!(scrape(2, "own_bytes", "twins"), ["\"} 1", "/query\"} 12"]);
    assert_eq!(scrape(2, "limit_bytes", "twins"), ["/query\"} 300"]);
    assert_eq!(scrape(1, "used_bytes", "twins"), ["\"} 13"]);
    assert!(scrape(0, "used_bytes", "twins").is_empty());
}

#[test]
fn a_name_stays_text() {
    let tenant = top("names");
    let names = ["a", "a/b", "a%2Fb", "\"} 9\nx{y=\"\\\u{85}é"];
    let children = names.map(|name| tenant.child(name).build().unwrap());
    let _held = children[0].child("b").build().unwrap().charge(1);
    let expected = [
        r#"\"} 9%0Ax{y=\"\\%C2%85é"} 0"#,
        r#"a"} 1"#,
        r#"a%252Fb"} 0"#,
        r#"a%2Fb"} 0"#,
        r#"a/b"} 1"#,
    ];
    assert_eq!(scrape(3, "used_bytes", "names/"), expected);
}

#[test]
fn a_series_that_stays_never_falls() {
    let tenant = top("steady");
    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector::to_depth(2).largest(usize::MAX)));
    let refusals = || {
        let mut page = String::new();
        prometheus_text::encode(&mut page, &registry).unwrap();
        let start = "heapledger_refusals_total{tracker=\"root/steady/twin\"} ";
        page.lines().find_map(|line| line.strip_prefix(start)?.parse::<usize>().ok())
    };
    let [first, second] = [(); 2].map(|()| tenant.child("twin").limit(1).build().unwrap());
    (0..5).for_each(|_| assert!(first.try_charge(2).is_err() && second.try_charge(2).is_err()));
    assert_eq!(refusals(), Some(10));
    drop(first);
    second.try_charge(2).unwrap_err();
    assert_eq!([refusals(), refusals()], [Some(11); 2]);
}

#[test]
fn a_rebuilt_tenant_has_only_its_present_limit() {
    let build = || heapledger::root().child("rebuilt").limit(100_000).build().unwrap();
    let _left = [(); 3].map(|()| build().scope(|| vec![1u8; 16_384]));
    assert!(scrape(1, "limit_bytes", "rebuilt").is_empty());
    let _live = build();
    assert_eq!(scrape(1, "limit_bytes", "rebuilt"), ["\"} 100000"]);
}

#[test]
fn no_name_passes_for_the_series_of_the_rest() {
    let _child = top("impostor").child("(others)").build().unwrap();
    assert_eq!(scrape(2, "used_bytes", "impostor/"), ["%28others)\"} 0"]);
}
