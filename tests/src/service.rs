//! A tokio service, as a workload: four tenants, a shared cache and a writer task.
//!
//! Blocks change hands as they do in a real server. A request frees the body that its client made,
//! evicts what earlier requests stored, and sends a record that the writer frees.
//!
//! It depends on tokio and serde_json alone, so that it can be built over any allocator.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::{JoinSet, yield_now};

/// The tenants' names.
pub const TENANTS: [&str; 4] = ["acme", "globex", "initech", "umbrella"];

const CLIENTS: usize = 32;
const PRODUCTS: u64 = 2048;
const CACHED_PRODUCTS: usize = 1024;
/// How many orders each tenant keeps.
const KEPT_ORDERS: [usize; 4] = [400, 200, 100, 25];
const KEPT_RECORDS: usize = 256;

/// On whose behalf some code runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// The tenant with this index in [`TENANTS`].
    Tenant(usize),
    /// The cache that all tenants share.
    Cache,
    /// The task that writes the log.
    Writer,
}

/// How the service's memory is accounted for.
pub trait Accounting: Send + Sync + 'static {
    /// Runs `f` on behalf of `holder`.
    fn scope<R>(&self, holder: Holder, f: impl FnOnce() -> R) -> R;

    /// Runs one request of the tenant with this index in [`TENANTS`].
    fn request<F: Future + Send>(
        &self,
        tenant: usize,
        future: F,
    ) -> impl Future<Output = F::Output> + Send;
}

/// No accounting, for a bare allocator.
pub struct Unaccounted;

impl Accounting for Unaccounted {
    fn scope<R>(&self, _: Holder, f: impl FnOnce() -> R) -> R {
        f()
    }

    fn request<F: Future + Send>(
        &self,
        _: usize,
        future: F,
    ) -> impl Future<Output = F::Output> + Send {
        future
    }
}

/// The service's state, which keeps its memory between runs.
pub struct Service<A> {
    /// What it was made with.
    pub accounting: A,
    orders: [Mutex<VecDeque<Value>>; 4],
    cache: Mutex<Cache>,
    log: Mutex<VecDeque<String>>,
}

#[derive(Default)]
struct Cache {
    products: HashMap<u64, Arc<Value>>,
    oldest_first: VecDeque<u64>,
}

impl<A: Accounting> Service<A> {
    /// A service that holds nothing yet.
    pub fn new(accounting: A) -> Arc<Self> {
        let (orders, cache, log) = Default::default();
        Arc::new(Self { accounting, orders, cache, log })
    }

    /// Serves `requests` on the current runtime, and returns once every task has ended. The result
    /// is the length of all responses, which depends on `requests` alone.
    pub async fn serve(self: &Arc<Self>, requests: usize) -> usize {
        let (log, records) = mpsc::channel(64);
        let writer = tokio::spawn(self.clone().write_log(records));
        let clients: JoinSet<usize> = (0..CLIENTS)
            .map(|first| self.clone().client((first..requests).step_by(CLIENTS), log.clone()))
            .collect();
        drop(log);
        let responded = clients.join_all().await.into_iter().sum();
        assert_eq!(writer.await.unwrap(), requests, "each request is logged once");
        responded
    }

    async fn client(
        self: Arc<Self>,
        ids: impl Iterator<Item = usize>,
        log: mpsc::Sender<Value>,
    ) -> usize {
        let mut responded = 0;
        for id in ids {
            let tenant = draw(id, 0) as usize % TENANTS.len();
            let request = self.handle(tenant, order_body(id), &log);
            responded += self.accounting.request(tenant, request).await.len();
        }
        responded
    }

    async fn handle(&self, tenant: usize, body: String, log: &mpsc::Sender<Value>) -> String {
        let order = parse_order(body);
        yield_now().await;
        let response = self.price(&order);
        let record = json!({"tenant": TENANTS[tenant], "id": order["id"], "sent": response.len()});
        log.send(record).await.expect("the writer outlives the clients");
        keep(&self.orders[tenant], order, KEPT_ORDERS[tenant]);
        response
    }

    fn price(&self, order: &Value) -> String {
        let lines = order["lines"].as_array().into_iter().flatten().map(|line| {
            let product = self.product(line["product"].as_u64().unwrap());
            let cents = product["cents"].as_u64().unwrap() * line["count"].as_u64().unwrap();
            json!({"name": product["name"], "cents": cents})
        });
        json!({"id": order["id"], "lines": lines.collect::<Vec<_>>()}).to_string()
    }

    fn product(&self, id: u64) -> Arc<Value> {
        let mut cache = self.cache.lock().unwrap();
        if let Some(product) = cache.products.get(&id) {
            return product.clone();
        }
        self.accounting.scope(Holder::Cache, || {
            if cache.oldest_first.len() == CACHED_PRODUCTS {
                let oldest = cache.oldest_first.pop_front().unwrap();
                cache.products.remove(&oldest);
            }
            let product = load_product(id);
            cache.oldest_first.push_back(id);
            cache.products.insert(id, product.clone());
            product
        })
    }

    /// Returns how many records it wrote.
    async fn write_log(self: Arc<Self>, mut records: mpsc::Receiver<Value>) -> usize {
        let mut written = 0;
        while let Some(record) = records.recv().await {
            let write = || keep(&self.log, record.to_string(), KEPT_RECORDS);
            self.accounting.scope(Holder::Writer, write);
            written += 1;
        }
        written
    }
}

fn keep<T>(latest: &Mutex<VecDeque<T>>, item: T, most: usize) {
    let mut latest = latest.lock().unwrap();
    if latest.len() == most {
        latest.pop_front();
    }
    latest.push_back(item);
}

fn order_body(id: usize) -> String {
    let lines = (0..1 + draw(id, 1) % 12).map(|line| {
        // The lesser of two draws makes some products popular.
        let product = (draw(id, 2 + line) % PRODUCTS).min(draw(id, 20 + line) % PRODUCTS);
        json!({"product": product, "count": 1 + line, "note": "n".repeat(product as usize % 90)})
    });
    json!({"id": id, "lines": lines.collect::<Vec<_>>()}).to_string()
}

fn parse_order(body: String) -> Value {
    serde_json::from_str(&body).expect("clients send JSON")
}

fn load_product(id: u64) -> Arc<Value> {
    let description = "d".repeat(200 + id as usize * 37 % 6000);
    Arc::new(json!({"name": format!("product-{id}"), "cents": 99 + id, "about": description}))
}

/// The `nth` random number of a request.
fn draw(id: usize, nth: u64) -> u64 {
    let mixed = (id as u64 * 64 + nth + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32
}
