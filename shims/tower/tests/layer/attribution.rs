//! A request's bytes land on that request, and none on a tenant that is served beside it.

use std::convert::Infallible;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::http::{Request, Response};
use axum::routing::any;
use heapledger::rayon::InScope;
use heapledger::{KIB, MIB, Tracker, current};
use heapledger_tower::RequestBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rayon::prelude::*;
use tower::{Layer, service_fn};

use crate::{app, block, call, connect, layer, tenant, text, upload};

const SIZE: usize = 8 * MIB;

/// Runs `work` while another tenant's requests share its thread and rayon's, and checks that the
/// figure that it gives is about [`SIZE`] and that the other tenant has none of it.
async fn check(what: &str, work: impl Future<Output = usize>) {
    let neighbour: Tracker = tenant();
    let sum = async || (0..1000).into_par_iter().in_scope(&current()).sum::<u32>().to_string();
    let beside: Router = app(layer(&neighbour), any(sum));
    let serve = async || assert_eq!(text(call(&beside, Body::empty()).await).await, "499500");
    serve().await;
    let alone = neighbour.peak();
    let charged = tokio::select! {
        charged = work => charged,
        _ = async { loop { serve().await; tokio::task::yield_now().await } } => unreachable!(),
    };
    println!("{what}: {:.1}% on its request", 100.0 * charged as f64 / SIZE as f64);
    assert!((SIZE / 100 * 95..SIZE / 4 * 5).contains(&charged), "{charged}");
    assert!(neighbour.peak() < alone + KIB, "{} against {alone}", neighbour.peak());
}

#[tokio::test]
async fn an_upload_that_a_hyper_service_holds() {
    let hold = service_fn(async |request: Request<RequestBody<Incoming>>| {
        let _chunks = request.into_body().collect().await.unwrap();
        Ok::<_, Infallible>(Response::new(Full::<Bytes>::from(current().used_exact().to_string())))
    });
    let service = TowerToHyperService::new(layer(&tenant()).layer(hold));
    let (client, server) = tokio::io::duplex(64 * KIB);
    let http = hyper::server::conn::http1::Builder::new();
    tokio::spawn(http.serve_connection(TokioIo::new(server), service));
    check("upload", async {
        let (mut sender, connection) =
            hyper::client::conn::http1::handshake(TokioIo::new(client)).await.unwrap();
        tokio::spawn(connection);
        let request = Request::post("/").body(upload(SIZE / MIB)).unwrap();
        text(sender.send_request(request).await.unwrap().map(Body::new)).await.parse().unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_streamed_response_that_the_client_does_not_read() {
    let (send, mut receive) = tokio::sync::mpsc::unbounded_channel();
    let download = async move || {
        let request = current();
        let chunk = move |_| {
            let chunk = block(SIZE);
            _ = send.send(request.used_exact());
            Ok::<_, Infallible>(chunk)
        };
        Body::from_stream(futures_util::stream::iter((0..1).map(chunk)))
    };
    let mut stream = connect(app(layer(&tenant()), any(download))).await;
    check("response", async {
        tokio::io::AsyncWriteExt::write_all(&mut stream, b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
        receive.recv().await.unwrap()
    })
    .await;
}

#[tokio::test]
async fn a_parallel_filter_and_collect() {
    let even = async || {
        let rows = (0..SIZE as u64 / 4).into_par_iter().in_scope(&current());
        let even = tokio::task::spawn_blocking(|| rows.filter(|n| n % 2 == 0).collect());
        let _even: Vec<u64> = even.await.unwrap();
        current().used_exact().to_string()
    };
    let (tenant, limit) = (heapledger::root().child("roomy").build().unwrap(), 8 * SIZE);
    let app = app(heapledger_tower::MemoryLayer::new(move |_| (tenant.clone(), limit)), any(even));
    check("rayon", async { text(call(&app, Body::empty()).await).await.parse().unwrap() }).await;
}
