//! The service: 20 tenants, a shared cache, rayon and streaming.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::Read;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{StatusCode, request::Parts};
use axum::routing::{get, post, put};
use axum::{Json, Router};
use flate2::read::GzDecoder;
use futures_util::stream;
use heapledger::pressure::{self, Config, Monitor};
use heapledger::{Jemalloc, MIB, Owned, Tracked, Tracker, rayon::InScope};
use rayon::prelude::*;
use serde_json::Value;
use tokio::net::TcpListener;

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

pub const PROCESS_LIMIT: usize = 192 * MIB;
pub const TENANT_LIMIT: usize = 32 * MIB;
pub const REQUEST_LIMIT: usize = 16 * MIB;
pub const TENANTS: usize = 20;

pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// Starts serving, and returns the tenants and what keeps the monitor going.
pub fn start(listener: TcpListener) -> Result<(Vec<Tracker>, impl Sized), Failure> {
    let holder = |name: &str| heapledger::root().child(name).limit(TENANT_LIMIT).build();
    let tenants: Result<Vec<_>, _> = (0..TENANTS).map(|n| holder(&format!("tenant-{n}"))).collect();
    let (tenants, guests) = (tenants?, holder("guests")?);
    let cache = Arc::new(Cache(Owned::new(&holder("cache")?, Mutex::default)));
    let monitor =
        (Monitor::start(Config::with_limit(PROCESS_LIMIT))?, pressure::add_cache(cache.clone()));

    let known = tenants.clone();
    let classify = move |request: &Parts| {
        let number = request.headers.get("tenant").and_then(|it| it.to_str().ok()?.parse().ok());
        (number.and_then(|n: usize| known.get(n)).unwrap_or(&guests).clone(), REQUEST_LIMIT)
    };
    let app: Router = Router::new()
        .route("/json", post(json))
        .route("/gzip", post(gzip))
        .route("/upload", post(async |body: Bytes| body.len().to_string()))
        .route("/download/{chunks}", get(download))
        .route("/report/{bytes}", get(async |Path(bytes): Path<usize>| vec![b'r'; bytes]))
        .route("/even/{rows}", get(even))
        .route("/cache/{key}", put(store).get(fetch))
        .route("/log-in", post(crate::leaks::log_in))
        .layer(DefaultBodyLimit::disable())
        .layer(heapledger_tower::MemoryLayer::new(classify))
        // This comes after the layer, so that it answers when memory is full. It is on loopback, and
        // a real server would put it behind authentication.
        .nest_service("/debug/memory", heapledger_tower::inspect())
        .with_state(cache.clone());
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(LIFETIME / 10).await;
            cache.keep_younger_than(LIFETIME);
        }
    });
    Ok((tenants, monitor))
}

/// Parses a document, and counts its elements.
async fn json(body: Bytes) -> Result<Json<usize>, StatusCode> {
    let document = serde_json::from_reader(heapledger::checked(&body[..]));
    document.map(|it: Vec<Value>| Json(it.len())).map_err(|_| StatusCode::BAD_REQUEST)
}

/// Unpacks a file, and counts its bytes.
async fn gzip(body: Bytes) -> Result<Json<usize>, StatusCode> {
    let unpacked = heapledger::checked(GzDecoder::new(&body[..])).read_to_end(&mut Vec::new());
    unpacked.map(Json).map_err(|_| StatusCode::BAD_REQUEST)
}

/// Streams chunks of 64 KiB.
async fn download(Path(chunks): Path<usize>) -> Body {
    Body::from_stream(stream::iter((0..chunks).map(|_| Ok::<_, Infallible>(vec![b'd'; 65_536]))))
}

/// Finds the even numbers in parallel, and counts them.
async fn even(Path(rows): Path<u32>) -> Result<Json<usize>, StatusCode> {
    let rows = (0..rows.min(1 << 20)).into_par_iter().in_scope(&heapledger::current());
    let even = tokio::task::spawn_blocking(|| rows.filter(|n| n % 2 == 0).collect::<Vec<u32>>());
    even.await.map(|it| Json(it.len())).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
}

/// How long an entry stays in the cache.
const LIFETIME: Duration = Duration::from_secs(3);

/// The table is the cache's own. Each key and value stays with the tenant whose request made it.
struct Cache(Owned<Mutex<HashMap<String, (Instant, Bytes)>>>);

impl Cache {
    fn keep_younger_than(&self, age: Duration) {
        self.0.with(|table| table.lock().unwrap().retain(|_, (made, _)| made.elapsed() < age));
    }
}

impl pressure::Cache for Cache {
    fn used(&self) -> usize {
        self.0.unscoped().lock().unwrap().values().map(|(_, value)| value.len()).sum()
    }

    fn set_capacity(&self, percent: u8) {
        self.keep_younger_than(LIFETIME * u32::from(percent) / 100);
    }
}

async fn store(State(cache): State<Arc<Cache>>, Path(key): Path<String>, value: Bytes) {
    cache.0.with(|table| table.lock().unwrap().insert(key, (Instant::now(), value)));
}

async fn fetch(State(cache): State<Arc<Cache>>, Path(key): Path<String>) -> Bytes {
    let table = cache.0.unscoped().lock().unwrap();
    table.get(&key).map(|(_, value)| value.clone()).unwrap_or_default()
}
