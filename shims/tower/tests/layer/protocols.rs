//! Uploads and replies that go on after the status has been sent.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use axum::routing::any;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::{StreamExt, stream};
use heapledger::{MIB, Tracker};
use heapledger_tower::MemoryLayer;
use http_body_util::BodyExt;
use tokio::sync::mpsc::unbounded_channel;
use tower::ServiceExt;
use tower_http::limit::RequestBodyLimitLayer;

use crate::{REQUEST_LIMIT, app, block, call, layer, tenant, text, upload};

/// A layer, and how often it has called `on_error`.
fn counting(tenant: &Tracker) -> (MemoryLayer, impl Fn() -> usize + use<>) {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let layer = layer(tenant).on_error(move |_, answer| (counter.fetch_add(1, Relaxed), answer).1);
    (layer, move || calls.load(Relaxed))
}

/// The body of a reply whose second chunk passes the limit.
async fn oversized(layer: MemoryLayer, content_type: &'static str) -> Body {
    let chunks = || stream::iter([0, 2 * REQUEST_LIMIT, 1]).map(|n| Ok::<_, Infallible>(block(n)));
    let reply = async move || ([("content-type", content_type)], Body::from_stream(chunks()));
    let request = Request::post("/").header("content-type", content_type).body(Body::empty());
    app(layer, any(reply)).oneshot(request.unwrap()).await.unwrap().into_body()
}

#[tokio::test]
async fn a_grpc_reply_that_is_stopped_ends_with_its_status() {
    let tenant = tenant();
    let (layer, errors) = counting(&tenant);
    let reply = oversized(layer, "application/grpc").await.collect().await.unwrap();
    let status = tonic::Status::from_header_map(reply.trailers().unwrap()).unwrap();
    assert_eq!((status.code(), errors()), (tonic::Code::ResourceExhausted, 1));
    assert!(!reply.trailers().unwrap().contains_key("content-type"));
    assert!(tenant.used_exact() < MIB / 10);
}

#[tokio::test]
async fn a_grpc_web_reply_has_that_status_in_its_body() {
    let reply = async |kind| oversized(layer(&tenant()), kind).await.collect().await.unwrap();
    let binary = reply("application/grpc-web+proto").await.to_bytes();
    let fields = b"grpc-message:this request needs too much memory\r\ngrpc-status:8\r\n";
    assert_eq!(binary, [&[0x80, 0, 0, 0, fields.len() as u8], &fields[..]].concat());
    let text = reply("application/grpc-web-text").await.to_bytes();
    assert_eq!(BASE64_STANDARD.decode(text).unwrap(), binary);
}

#[tokio::test]
async fn on_error_hears_of_an_event_stream_that_is_stopped() {
    let (layer, errors) = counting(&tenant());
    assert!(oversized(layer, "text/event-stream").await.collect().await.is_err());
    assert_eq!(errors(), 1);
}

#[tokio::test]
async fn on_error_hears_of_a_stopped_body_that_is_never_polled_again() {
    let tenant = tenant();
    let (layer, errors) = counting(&tenant);
    drop(oversized(layer.clone(), "text/plain").await);
    assert_eq!(errors(), 0);
    let unread = oversized(layer, "text/plain").await;
    tenant.cancel();
    drop(unread);
    assert_eq!(errors(), 1);
}

#[tokio::test]
async fn a_grpc_stream_whose_upload_fails_does_not_end_as_a_success() {
    let (layer, errors) = counting(&tenant());
    let swallow = async |body: Body| {
        let reply =
            stream::once(async { body.collect().await.map(|_| "all").or(Ok::<_, Infallible>("")) });
        ([("content-type", "application/grpc")], Body::from_stream(reply))
    };
    let request = Request::post("/").header("content-type", "application/grpc").body(upload(100));
    let response = app(layer, any(swallow)).oneshot(request.unwrap()).await.unwrap();
    let reply = response.into_body().collect().await.unwrap();
    assert_eq!((&reply.trailers().unwrap()["grpc-status"], errors()), (&8.into(), 1));
}

/// Answers 202 without reading the upload, and returns that once the response has ended.
async fn accepted(layer: MemoryLayer, upload: Body) -> Body {
    let (send, mut uploads) = unbounded_channel();
    let accept = async move |body: Body| (send.send(body).unwrap(), StatusCode::ACCEPTED).1;
    let response: Response<Body> = call(&app(layer, any(accept)), upload).await;
    assert_eq!((response.status().as_u16(), &*text(response).await), (202, ""));
    uploads.recv().await.unwrap()
}

#[tokio::test]
async fn an_upload_outlives_its_response_and_keeps_its_limit() {
    let tenant = tenant();
    let (layer, errors) = counting(&tenant);
    let late = accepted(layer.clone(), upload(3)).await;
    let stored = tenant.run(late.collect()).await.unwrap().unwrap();
    assert!(tenant.used_exact() >= 3 * MIB);
    assert_eq!((stored.to_bytes().len(), errors()), (3 * MIB, 0));

    assert!(accepted(layer, upload(100)).await.collect().await.is_err());
    assert_eq!(errors(), 1);
    assert!(tenant.peak() <= REQUEST_LIMIT + 3 * MIB);
}

#[tokio::test]
async fn an_upload_that_has_failed_does_not_go_on_with_a_gap() {
    let (mut late, mut held) = (accepted(layer(&tenant()), upload(100)).await, Vec::new());
    while let Ok(frame) = late.frame().await.unwrap() {
        held.push(frame);
    }
    drop(held);
    assert!(late.frame().await.unwrap().is_err());
}

#[tokio::test]
async fn a_chunked_upload_past_a_body_limit_is_413_on_either_side_of_the_layer() {
    let bare = axum::Router::new().route("/", any(async |_: Bytes| ()));
    let (memory, limit) = (layer(&tenant()), RequestBodyLimitLayer::new(MIB));
    for app in [bare.clone().layer(memory.clone()).layer(limit), bare.layer(limit).layer(memory)] {
        assert_eq!(call(&app, upload(2)).await.status(), 413);
        assert_eq!(call(&app, upload(1)).await.status(), 200);
    }
}
