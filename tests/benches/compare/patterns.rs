//! Sizes and patterns where a cliff would hide, and where the gain over the bare allocator comes from.

use crate::contenders::{Case, Contenders, LARGER_CACHE};

/// Each row's title and case, and the threads, operations and size that it is run with.
const ROWS: [(&str, &str, usize, usize, usize); 18] = [
    ("JSON, 10,000 objects", "large-json", 1, 10, 0),
    ("4 KiB pair", "pair", 1, 2_000_000, 4096),
    ("8 KiB pair", "pair", 1, 2_000_000, 8192),
    ("The same in a troubled process", "neighboured-pair", 1, 2_000_000, 8192),
    ("A pair of 20,000 bytes", "pair", 1, 1_000_000, 20_000),
    ("32 KiB pair, at depth 2", "pair", 1, 1_000_000, 32_768),
    ("32 KiB pair, at depth 15, in a troubled process", "deep-pair", 1, 1_000_000, 32_768),
    ("1 MiB pair", "pair", 1, 100_000, 1 << 20),
    ("A million cold frees", "cold-frees", 1, 1_000_000, 0),
    ("A pair beneath `refuse_from(0)`, in a troubled process", "threshold-pair", 1, 4_000_000, 64),
    ("The same of 8 KiB", "threshold-pair", 1, 2_000_000, 8192),
    ("A pair aligned to 128 bytes", "aligned-pair", 1, 2_000_000, 128),
    ("A zeroed pair of 256 bytes", "zeroed-pair", 1, 2_000_000, 256),
    ("A buffer that doubles to 64 KiB", "grow", 1, 50_000, 65_536),
    ("A buffer of 1 KiB that shrinks", "shrink", 1, 1_000_000, 1024),
    ("A map of 10,000 strings", "string-map", 1, 200_000, 10_000),
    ("A thread that makes 100 blocks and ends", "short-threads", 1, 500, 100),
    ("The same with 2,000 blocks", "short-threads", 1, 200, 2000),
];

/// The workloads by which allocators are compared with each other.
const MAIN: [(&str, usize, usize); 4] =
    [("pair", 1, 4_000_000), ("mixed", 1, 2_000_000), ("json", 1, 400), ("service", 2, 10_000)];

fn cells(figures: &[f64], digits: usize) -> String {
    figures.iter().map(|figure| format!("{figure:.digits$}")).collect::<Vec<String>>().join(" | ")
}

fn ours(name: &'static str, threads: usize, operations: usize, size: usize) -> Case {
    Case { contender: "tagged", name, threads, operations, size }
}

pub fn report(contenders: &Contenders) {
    println!("\n| Pattern | Bare, ns | Time over bare |\n|---|---|---|");
    for (title, name, threads, operations, size) in ROWS {
        let case: Case = ours(name, threads, operations, size);
        let [bare, ratio] = contenders.compare([Case { contender: "bare", ..case }, case]);
        println!("| {title} | {bare:.1} | {ratio:.2} |");
    }
    let services = ["service", "profiled-service"].map(|name| ours(name, 2, 20_000, 0));
    let [_, profiled] = contenders.compare(services);
    println!("| The service with the profiler on, over the same with it off | | {profiled:.2} |");
}

pub fn report_allocators(contenders: &Contenders) {
    const ALL: [&str; 5] = ["bare", "tagged", "cached", LARGER_CACHE, "mimalloc"];
    println!("\n| Time over bare | {} | system over glibc |", ALL[1..].join(" | "));
    println!("|{}", "---|".repeat(1 + ALL.len()));
    for (name, threads, operations) in MAIN {
        let case =
            |contender: &'static str| Case { contender, name, threads, operations, size: 64 };
        let ([_, ratios @ ..], [_, system]) =
            (contenders.compare(ALL.map(case)), contenders.compare(["glibc", "system"].map(case)));
        println!("| {name} | {} | {system:.2} |", cells(&ratios, 2));
    }
    println!("\n| Resident, MiB | {} |\n|{}", ALL.join(" | "), "---|".repeat(1 + ALL.len()));
    for (title, case) in [
        ("The service, at its peak", ours("service-peak", 2, 10_000, 0)),
        ("A million blocks, at their peak", ours("cold-frees-peak", 1, 1_000_000, 0)),
        ("After they are freed at random", ours("resident-after-mass-free", 1, 1_000_000, 0)),
    ] {
        let bytes = contenders.measure(ALL.map(|contender| Case { contender, ..case }));
        println!("| {title} | {} |", cells(&bytes.map(|bytes| bytes / f64::from(1 << 20)), 1));
    }
}

pub fn report_scale(contenders: &Contenders) {
    println!("\n| Case | Result |\n|---|---|");
    for (title, name) in [
        ("Cancelling", "small-cancel"),
        ("A snapshot of", "small-snapshot"),
        ("The totals of", "small-totals"),
        ("A failing checkpoint in", "small-checkpoint"),
    ] {
        let cases: [Case; 2] = [0, 1_000_000].map(|others| ours(name, 1, 2000, others));
        let [alone, ratio] = contenders.compare(cases);
        println!(
            "| {title} two trackers | {alone:.0} ns, and {ratio:.2} times that among a million |"
        );
    }
    let scrapes: [Case; 2] = [10_000, 100_000].map(|others| ours("small-scrape", 1, 5, others));
    let [few, many] = contenders.measure(scrapes).map(|nanos: f64| nanos / 1e6);
    println!("| A scrape to depth 1, above 10,000 / 100,000 trackers | {few:.1} / {many:.1} ms |");
    let bytes: f64 = contenders.run(ours("dropped-owner-bytes", 1, 1, 1_000_000));
    println!("| Resident memory for each of a million dropped owners | {bytes:.1} bytes |");
    let [tail] = contenders.measure([ours("tail", 32, 500, 200)]);
    let micros: f64 = tail / 1000.0;
    println!("| A request's 99th percentile, while 32 threads build trackers | {micros:.0} µs |");
}
