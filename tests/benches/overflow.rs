//! What overflow, `isolate` and `checked` cost work that stays within its limit, and work that is at it.

use std::hint::black_box;
use std::io::{BufReader, Read};
use std::process::Command;
use std::time::{Duration, Instant};

use heapledger::{GIB, Jemalloc, KIB, MIB, Tracked, Tracker, checked, isolate};
use serde_json::Value;

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

const ROUNDS: usize = 101;

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The nanoseconds that each of `times` calls takes.
#[inline(never)]
fn time(times: usize, work: &dyn Fn()) -> f64 {
    let start: Instant = Instant::now();
    (0..times).for_each(|_| work());
    start.elapsed().as_nanos() as f64 / times as f64
}

/// Prints the median time of `before`, and the median of the ratios within interleaved rounds.
fn compare(name: &str, before: impl Fn() -> f64, after: impl Fn() -> f64) {
    let rounds: Vec<(f64, f64)> = (0..ROUNDS).map(|_| (before(), after())).collect();
    let ratio: f64 = median(rounds.iter().map(|(before, after)| after / before).collect());
    println!("{name:44}{:10.1} ns  x {ratio:.3}", median(rounds.iter().map(|it| it.0).collect()));
}

fn parse(text: &str) {
    black_box(serde_json::from_str::<Value>(black_box(text)).unwrap());
}

fn opting_in(json: &str) {
    let tenant = || heapledger::root().child("tenant").limit(GIB);
    let tenants: [Tracker; 2] = [tenant(), tenant().overflow()].map(|it| it.build().unwrap());
    let query = |tenant: &Tracker| tenant.child("query").limit(64 * MIB).build().unwrap();
    let [plain, opted] = tenants.each_ref().map(query);
    let pair = |size: usize| drop(black_box(Vec::<u8>::with_capacity(black_box(size))));
    let grow = || {
        (0..4096).fold(Vec::new(), |mut numbers: Vec<u32>, number| {
            numbers.push(number);
            black_box(numbers)
        })
    };
    let works: [(&str, usize, &dyn Fn()); 5] = [
        ("a pair of 64 B", 100_000, &|| pair(64)),
        ("a pair of 32 KiB", 10_000, &|| pair(32 * KIB)),
        ("a pair of 8 MiB", 500, &|| pair(8 * MIB)),
        ("a vector that grows to 16 KiB", 200, &|| drop(grow())),
        ("parsing JSON", 20, &|| parse(json)),
    ];
    println!("Beneath a tracker that opts in, against one that does not");
    for (name, times, work) in works {
        compare(name, || plain.scope(|| time(times, work)), || opted.scope(|| time(times, work)));
    }
    let request = |tenant: &Tracker| {
        time(1000, &|| query(tenant).scope(|| parse(r#"{"id":7,"tags":["a","b"],"user":"u"}"#)))
    };
    compare("a tracker for each small request", || request(&tenants[0]), || request(&tenants[1]));
}

fn overflowing() {
    let query: Tracker = heapledger::root().child("query").limit(MIB).overflow().build().unwrap();
    let _full: Vec<u8> = query.scope(|| black_box(Vec::with_capacity(MIB)));
    println!("\nA temporary that goes to disk, in work that is at its limit");
    for (name, size) in [("100 B", 100), ("64 KiB", 64 * KIB)] {
        let pair = || drop(black_box(Vec::<u8>::with_capacity(black_box(size))));
        let times: Vec<f64> = (0..ROUNDS).map(|_| query.scope(|| time(1000, &pair))).collect();
        println!("{name:44}{:10.1} ns", median(times));
    }
    println!("\nA `Command` that forks, as it does with a new PATH");
    for mebibytes in [0, 256] {
        let _on_disk: Vec<u8> = query.scope(|| black_box(vec![7; mebibytes * MIB]));
        let run = || assert!(Command::new("true").env("PATH", "/bin").status().unwrap().success());
        let nanoseconds: f64 = median((0..5).map(|_| time(1, &run)).collect());
        println!("{:44}{:10.1} ms", format!("{mebibytes} MiB on disk"), nanoseconds / 1e6);
    }
}

fn isolating() {
    let query: Tracker = heapledger::root().child("query").limit(MIB).overflow().build().unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let call = |work: Duration| {
        isolate(&query, move || {
            let start: Instant = Instant::now();
            while start.elapsed() < work {}
        })
    };
    let ways: [(&str, &dyn Fn(Duration)); 3] = [
        ("join", &|work| call(work).join().unwrap()),
        ("join with a deadline", &|work| {
            call(work).timeout(Duration::from_secs(9)).join().unwrap()
        }),
        ("await on tokio", &|work| runtime.block_on(call(work)).unwrap()),
    ];
    println!(
        "\nWhat `isolate` adds to: empty calls in a row, calls of 100 µs, one after 1 ms of rest"
    );
    for (name, way) in ways {
        let added = |work: Duration| {
            median((0..ROUNDS).map(|_| time(50, &|| way(work))).collect()) - work.as_nanos() as f64
        };
        let rested = |_| {
            std::thread::sleep(Duration::from_millis(1));
            time(1, &|| way(Duration::ZERO))
        };
        let [empty, long] = [0, 100].map(Duration::from_micros).map(added);
        let rested: f64 = median((0..5 * ROUNDS).map(rested).collect());
        println!("{name:44}{empty:10.0} ns{long:10.0} ns{rested:10.0} ns");
    }
}

fn checking(json: &str) {
    fn read(reader: impl Read) {
        black_box(serde_json::from_reader::<_, Value>(reader).unwrap());
    }
    let query: Tracker = heapledger::root().child("query").limit(64 * MIB).build().unwrap();
    let timed = |work: &dyn Fn()| query.scope(|| time(10, work));
    let bytes = || black_box(json.as_bytes());
    println!("\nserde_json's from_reader with `checked`, against the same without");
    compare(
        "on a slice, a byte at a time",
        || timed(&|| read(bytes())),
        || timed(&|| read(checked(bytes()))),
    );
    compare(
        "inside a BufReader",
        || timed(&|| read(BufReader::new(bytes()))),
        || timed(&|| read(BufReader::new(checked(bytes())))),
    );
}

fn main() {
    heapledger::overflow::enable(env!("CARGO_TARGET_TMPDIR"), GIB).unwrap();
    let row =
        |id: usize| format!(r#"{{"id":{id},"name":"row {id}","tags":["a","bc"],"at":[1.5,2]}}"#);
    let json: String = format!("[{}]", (0..200).map(row).collect::<Vec<_>>().join(","));
    opting_in(&json);
    overflowing();
    isolating();
    checking(&json);
}
