//! The layer around axum, hyper and tonic.

mod attribution;
mod endings;
mod finishing;
mod protocols;
mod rejections;
mod statuses;

use std::hint::black_box;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use axum::{Router, routing::MethodRouter};
use heapledger::{Jemalloc, MIB, Tracked, Tracker};
use heapledger_tower::MemoryLayer;
use tokio::net::{TcpListener, TcpStream};
use tower::ServiceExt;

#[global_allocator]
static HEAP: Tracked<Jemalloc> = Tracked::new(Jemalloc);

const REQUEST_LIMIT: usize = 16 * MIB;

fn tenant() -> Tracker {
    heapledger::root().child("secret").limit(32 * MIB).build().unwrap()
}

fn layer(tenant: &Tracker) -> MemoryLayer {
    let tenant = tenant.clone();
    MemoryLayer::new(move |_| (tenant.clone(), REQUEST_LIMIT))
}

fn app(layer: MemoryLayer, handler: MethodRouter) -> Router {
    Router::new().route("/", handler).layer(axum::extract::DefaultBodyLimit::disable()).layer(layer)
}

fn block(bytes: usize) -> Vec<u8> {
    black_box(vec![0; bytes])
}

/// A body of `mib` chunks of 1 MiB, which belong to nobody.
fn upload(mib: usize) -> Body {
    static CHUNK: [u8; MIB] = [0; MIB];
    let chunks = (0..mib).map(|_| Ok::<_, std::io::Error>(Bytes::from_static(&CHUNK)));
    Body::from_stream(futures_util::stream::iter(chunks))
}

async fn call(app: &Router, body: Body) -> Response<Body> {
    app.clone().oneshot(Request::new(body)).await.unwrap()
}

async fn status(app: &Router) -> StatusCode {
    call(app, Body::empty()).await.status()
}

async fn text(response: Response<Body>) -> String {
    let bytes = axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap();
    String::from_utf8(bytes.into()).unwrap()
}

/// Serves `app` on loopback, and connects to it.
async fn connect(app: Router) -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    TcpStream::connect(address).await.unwrap()
}
