//! A tokio service with a tracker for each tenant and each request.
//!
//! It runs 10,000 requests, prints the tree, checks it against a second count, and then serves
//! `/metrics` on a free loopback port until it is stopped.
//!
//! `cargo run --example service -- heap.folded` also saves a profile under each name it is given.

mod witness;

use std::error::Error;
use std::io;
use std::sync::Arc;

use heapledger::report::{self, Collector};
use heapledger::{MIB, Plain, Tracked, Tracker, profile};
use heapledger_tests::service::{Accounting, Holder, Service, TENANTS};
use prometheus_client::encoding::prometheus_text;
use prometheus_client::registry::Registry;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

// Without the second count, this is `Tracked::system()`.
#[global_allocator]
static HEAP: Tracked<Plain<witness::Witness>> = Tracked::new(Plain(witness::Witness));

const REQUESTS: usize = 10_000;

/// The tenants' trackers, then the cache's and the writer's. The witness numbers them the same.
struct Trackers(Vec<Tracker>);

impl Trackers {
    fn build() -> Result<Self, heapledger::Error> {
        let tenants = TENANTS.map(|name| (name, 8 * MIB)).into_iter();
        let all = tenants.chain([("cache", 16 * MIB), ("writer", MIB)]);
        let all = all.map(|(name, limit)| heapledger::root().child(name).limit(limit).build());
        all.collect::<Result<_, _>>().map(Self)
    }
}

impl Accounting for Trackers {
    fn scope<R>(&self, holder: Holder, f: impl FnOnce() -> R) -> R {
        let index = match holder {
            Holder::Tenant(index) => index,
            Holder::Cache => TENANTS.len(),
            Holder::Writer => TENANTS.len() + 1,
        };
        self.0[index].scope(|| witness::scope(index, f))
    }

    async fn request<F: Future + Send>(&self, tenant: usize, future: F) -> F::Output {
        let request = self.0[tenant].child("request").limit(MIB).build().expect("the table grows");
        request.run(witness::scoped(tenant, future)).await.expect("a request fits its limit")
    }
}

#[tokio::main(worker_threads = 4)]
async fn main() -> Result<(), Box<dyn Error>> {
    let profiles: Vec<_> = std::env::args_os().skip(1).collect();
    if !profiles.is_empty() {
        profile::start(profile::Options { interval: 1024, ..Default::default() })?;
    }
    let service = Service::new(Trackers::build()?);
    service.serve(REQUESTS).await;

    println!("{}\n", report::snapshot());
    println!("{:10} {:>10} {:>10}", "tracker", "ledger", "witness");
    for (index, tracker) in service.accounting.0.iter().enumerate() {
        let (used, witnessed) = (tracker.used_exact(), witness::held(index));
        println!("{:10} {used:>10} {witnessed:>10}", tracker.name());
        assert!(used == witnessed && used > 0, "the counts differ");
    }
    if let Some(profile) = profile::live() {
        profiles.iter().try_for_each(|path| profile.save(path))?;
        profile::stop();
    }

    let mut registry = Registry::default();
    registry.register_collector(Box::new(Collector::to_depth(1)));
    let registry = Arc::new(registry);
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("\nserving http://{}/metrics", listener.local_addr()?);
    loop {
        tokio::spawn(answer(listener.accept().await?.0, registry.clone()));
    }
}

/// Just enough HTTP for a scrape.
async fn answer(mut stream: TcpStream, registry: Arc<Registry>) -> io::Result<()> {
    let mut lines = BufReader::new((&mut stream).take(16 << 10)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let (mut status, mut page) = ("404 Not Found", String::new());
    if request.starts_with("GET /metrics ") {
        status = "200 OK";
        prometheus_text::encode(&mut page, &registry).map_err(io::Error::other)?;
    }
    let response = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{page}",
        page.len()
    );
    stream.write_all(response.as_bytes()).await
}
