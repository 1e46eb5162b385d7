//! What only heapledger does: limits, scopes and owners.

use crate::contenders::{Case, Contenders};

fn ours(name: &'static str, threads: usize, operations: usize, size: usize) -> Case {
    Case { contender: "tagged", name, threads, operations, size }
}

pub fn report(contenders: &Contenders) {
    let [t] = contenders.measure([ours("contended-cas", 2, 2_000_000, 0)]);
    let in_t = |time: f64| format!("{time:.1} ns, {:.2} T", time / t);
    println!(
        "\n| Case | Result |\n|---|---|\n| T, a compare-and-swap contended by two threads | {t:.1} ns |"
    );

    for threads in [1, 2] {
        let case = ours("refusable-pair", threads, 2_000_000, 64);
        let [time, cap] =
            contenders.measure([case, Case { contender: "cap", name: "pair", ..case }]);
        println!(
            "| A refusable pair, on {threads} of 2 cores | {time:.1} ns, {:.2} of `cap`'s time |",
            time / cap
        );
    }
    for trackers in [4, 10_000] {
        let [time] = contenders.measure([ours("switch", 2, 500_000, trackers)]);
        println!("| Entering and leaving a scope, {trackers} trackers | {} |", in_t(time));
    }
    let [foreign, own] =
        contenders.measure(["foreign-free", "own-free"].map(|it| ours(it, 1, 2_048_000, 0)));
    println!("| A foreign free, added | {} |", in_t(foreign - own));

    for threads in [2, 64, 1000] {
        let cases: [Case; 4] = [5000, 9900, 9999, 10_100]
            .map(|fill| ours("filled", threads, 10_000_000 / threads, fill));
        let [half, times @ ..] = contenders.measure(cases);
        for (time, fill) in times.into_iter().zip(["99%", "99.99%", "101%, forced"]) {
            let figures = format!("{}, {:.2} of the time at 50%", in_t(time), time / half);
            println!("| 1 GiB at {fill}, {threads} threads | {figures} |");
        }
    }
    for threads in [64, 1000] {
        let [time] = contenders.measure([ours("crowded", threads, 2_000_000 / threads, 9999)]);
        let figure: String = in_t(time);
        println!("| 1 GiB at 99.99%, {threads} threads that want more than the room | {figure} |");
    }
    let [calm, own, shared] =
        contenders.measure([0, 1, 2].map(|by| ours("neighbour", 1, 4_000_000, by)));
    let slowed =
        format!("{:.2} / {:.2} of the time beside one that is not", own / calm, shared / calm);
    println!("| Beside a thread that its own tracker / the shared tenant refuses | {slowed} |");

    let [unscoped, in_tenants, whole] = ["service-without-scopes", "service-in-tenants", "service"]
        .map(|name| ours(name, 2, 10_000, 0));
    let [_, ratios @ ..] =
        contenders.compare([Case { contender: "bare", ..whole }, unscoped, in_tenants, whole]);
    let ratios = ratios.map(|ratio| format!("{ratio:.2}")).join(" / ");
    println!(
        "| The service with owners alone / and scopes / and a tracker for each request \
         | {ratios} times bare jemalloc's time |"
    );

    for (name, what, operations) in
        [("create", "Creating and dropping a tracker", 500_000), ("snapshot", "A snapshot", 5)]
    {
        let [few, many] =
            contenders.measure([1000, 10_000].map(|live| ours(name, 1, operations, live)));
        println!(
            "| {what}, 1,000 / 10,000 live | {few:.0} / {many:.0} ns, {:.2} times |",
            many / few
        );
    }
}
