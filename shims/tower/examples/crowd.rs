//! The page at its hardest: 10,000 tenants, and names that try to be markup.
//!
//! It prints the page's address, and writes a dump to the folder that is its argument. With `--full`
//! instead, it fills 95% of the monitor's limit, looks at itself, and fails if any work was stopped.

use std::error::Error;
use std::hint::black_box;
use std::time::Duration;

use axum::Router;
use heapledger::pressure::{self, Config, Monitor};
use heapledger::{Bytes, Jemalloc, KIB, MIB, Tracked, Tracker, profile, report, root};
use http_body_util::BodyExt;
use tower::ServiceExt;

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

const TENANTS: usize = 10_000;
const HOSTILE: &str = "</script><!--<img src=x onerror=alert(1)>\"'&amp;\n\u{202e}evil";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let argument: String = std::env::args().nth(1).ok_or("usage: crowd FOLDER | --full")?;
    profile::start(profile::Options::default())?;
    let tenant = |name: &str| root().child(name).limit(64 * MIB).build();
    let tenants: Vec<Tracker> =
        (0..TENANTS).map(|n| tenant(&format!("tenant-{n}"))).collect::<Result<_, _>>()?;
    let _rows: Vec<Vec<u8>> =
        tenants.iter().enumerate().map(|(n, it)| it.scope(|| load(n % 97 * 100))).collect();
    // This request's path is too long for a sample to have all of it.
    let hostile: Tracker = tenant(HOSTILE)?;
    let _left: Vec<u8> = hostile.child(HOSTILE).build()?.scope(|| load(8 * MIB));
    if argument == "--full" {
        return look_when_full(&tenants).await;
    }

    println!("a dump is in {}", report::dump_to(argument)?.dump()?.display());
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("the page is at http://{}/", listener.local_addr()?);
    Ok(axum::serve(listener, Router::new().fallback_service(heapledger_tower::inspect())).await?)
}

#[inline(never)]
fn load(bytes: usize) -> Vec<u8> {
    black_box(vec![1; bytes])
}

async fn look_when_full(tenants: &[Tracker]) -> Result<(), Box<dyn Error>> {
    let _monitor = Monitor::start(Config::DEFAULT)?;
    let status = || pressure::status().expect("the monitor is running");
    let missing = || (status().thresholds.limit / 100 * 95).saturating_sub(status().usage());
    let mut queries: Vec<(Tracker, Vec<u8>)> = Vec::new();
    while missing() > 0 {
        let query: Tracker = tenants[queries.len()].child("query").query().build()?;
        let rows: Vec<u8> = query.scope(|| load((missing() / 8).clamp(256 * KIB, 16 * MIB)));
        queries.push((query, rows));
        tokio::time::sleep(2 * Config::DEFAULT.idle_interval).await;
    }
    println!("before: {}", status());

    let service = heapledger_tower::inspect();
    let paths = ["", "state.json", "stacks.json", "debug/pprof/heap", "snapshot.json", "metrics"];
    for path in paths.repeat(3) {
        let request = http::Request::get(format!("/{path}")).body(())?;
        let response = service.clone().oneshot(request).await?;
        let (code, body) = (response.status(), response.into_body().collect().await?.to_bytes());
        tokio::time::sleep(Duration::from_millis(100)).await;
        println!("/{path}: {code}, {}; then {}", Bytes(body.len()), status());
        if path == "stacks.json" && !String::from_utf8_lossy(&body).contains("crowd.rs") {
            return Err("the profile has no files".into());
        }
        queries.iter().try_for_each(|(query, _)| query.checkpoint())?;
    }
    let totals = root().totals();
    println!("{} queries ran on, with {totals:?}", queries.len());
    if totals.cancellations + totals.refusals > 0 { Err("work was stopped".into()) } else { Ok(()) }
}
