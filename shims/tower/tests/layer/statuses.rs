//! A request that is refused or stopped is told whose limit it met, and nothing else.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::{Request, Response, StatusCode};
use axum::{Extension, routing::any};
use heapledger::{Error, MIB, current};
use heapledger_tower::RequestBody;
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use crate::{REQUEST_LIMIT, app, block, call, layer, status, tenant, text, upload};

async fn spike() -> &'static str {
    drop(block(2 * REQUEST_LIMIT));
    "done"
}

#[tokio::test]
async fn passing_its_own_limit_is_413_even_if_the_handler_completes() {
    let response = call(&app(layer(&tenant()), any(spike)), Body::empty()).await;
    assert_eq!(response.status(), 413);
    assert!(!format!("{:?}", response.headers()).contains("secret"));
    assert_eq!(text(response).await, "this request needs too much memory");
    assert_eq!(status(&app(layer(&tenant()).lenient(), any(spike))).await, 200);
}

#[tokio::test]
async fn work_that_a_service_does_in_call_counts_too() {
    let eager = service_fn(|_| {
        drop(block(2 * REQUEST_LIMIT));
        std::future::ready(Ok::<_, Infallible>(Response::new(Body::empty())))
    });
    let response = layer(&tenant()).layer(eager).oneshot(Request::new(Body::empty())).await;
    assert_eq!(response.unwrap().status(), 413);
}

#[tokio::test]
async fn with_overflow_a_parser_that_never_checks_stays_within_the_limit() {
    heapledger::overflow::enable(env!("CARGO_TARGET_TMPDIR"), 1024 * MIB).unwrap();
    let tenant = tenant();
    let layer = layer(&tenant).configure(|_, tracker| tracker.overflow());
    let app = app(layer, any(async |_: axum::Json<serde_json::Value>| ()));
    for (elements, expected) in [(100_000, 413), (100, 200)] {
        let bomb = Body::from(format!("[{}0]", r#"{"":0},"#.repeat(elements)));
        let request = Request::post("/").header("content-type", "application/json").body(bomb);
        assert_eq!(app.clone().oneshot(request.unwrap()).await.unwrap().status(), expected);
    }
    assert!(tenant.peak() <= REQUEST_LIMIT + MIB, "{}", tenant.peak());
    assert_eq!(tenant.on_disk(), 0);
}

#[tokio::test]
async fn an_upload_is_413_only_if_it_is_held() {
    let tenant = tenant();
    for layer in [layer(&tenant), layer(&tenant).lenient()] {
        let held = app(layer, any(async |_: Bytes| ()));
        assert_eq!(call(&held, upload(100)).await.status(), 413);
    }
    let drain = async |mut body: Body| while body.frame().await.transpose().unwrap().is_some() {};
    assert_eq!(call(&app(layer(&tenant), any(drain)), upload(100)).await.status(), 200);
    assert!(tenant.peak() <= REQUEST_LIMIT + 2 * MIB);
}

#[tokio::test]
async fn an_upload_that_fills_its_tenant_is_429() {
    let tenant = tenant();
    let _cached = tenant.charge(28 * MIB).unwrap();
    let app = app(layer(&tenant), any(async |_: Bytes| ()));
    assert_eq!(call(&app, upload(10)).await.status(), 429);
    assert_eq!(call(&app, upload(1)).await.status(), 200);
}

#[tokio::test]
async fn a_full_tenant_admits_nothing_until_memory_is_freed() {
    let (tenant, cache) = (tenant(), Arc::new(Mutex::new(Vec::new())));
    let shared = cache.clone();
    let store = async move || {
        shared.lock().unwrap().push(block(10 * MIB));
        "stored"
    };
    let app = app(layer(&tenant), any(store));
    // The fourth takes the tenant over its limit, and the rest are not admitted.
    for expected in [200, 200, 200, 429, 429, 429] {
        assert_eq!(status(&app).await, expected);
    }
    assert_eq!(cache.lock().unwrap().drain(..).count(), 4);
    assert_eq!(status(&app).await, 200);
}

#[tokio::test]
async fn a_failure_that_a_cancellation_caused_is_not_a_bad_request() {
    let tenant = tenant();
    let _cached = tenant.charge(28 * MIB).unwrap();
    let parse = async || {
        let mut endless = heapledger::checked(std::io::repeat(0));
        std::io::Read::read_to_end(&mut endless, &mut Vec::new()).unwrap_err();
        StatusCode::BAD_REQUEST
    };
    assert_eq!(status(&app(layer(&tenant), any(parse))).await, 429);
    assert_eq!(status(&app(layer(&tenant), any(StatusCode::BAD_REQUEST))).await, 400);
}

#[tokio::test]
async fn a_handlers_own_error_is_mapped_too() {
    let tenant = tenant();
    let _cached = tenant.charge(28 * MIB).unwrap();
    for (bytes, expected) in [(MIB, 200), (8 * MIB, 429), (20 * MIB, 413), (usize::MAX, 413)] {
        let reserve = async move || current().try_charge(bytes).map(drop).map_err(Extension);
        assert_eq!(status(&app(layer(&tenant), any(reserve))).await, expected);
    }
}

#[tokio::test]
async fn the_user_can_change_the_answer() {
    let teapot = |error: &Error, answer: Response<Bytes>| {
        let mut answer = answer.map(|_| error.to_string().into());
        *answer.status_mut() = StatusCode::IM_A_TEAPOT;
        answer
    };
    let response = call(&app(layer(&tenant()).on_error(teapot), any(spike)), Body::empty()).await;
    assert_eq!(response.status(), 418);
    assert!(text(response).await.starts_with("root/secret/request "));
}

#[tokio::test]
async fn a_grpc_client_is_given_a_grpc_status() {
    let method = service_fn(async |_: Request<RequestBody<tonic::body::Body>>| {
        spike().await;
        Ok::<_, Infallible>(Response::new(tonic::body::Body::empty()))
    });
    let (open, closed) = (tenant(), tenant());
    closed.cancel();
    for (tenant, code) in
        [(open, tonic::Code::ResourceExhausted), (closed, tonic::Code::Unavailable)]
    {
        let request = Request::post("/").header("content-type", "application/grpc");
        let request = request.body(tonic::body::Body::empty()).unwrap();
        let response = layer(&tenant).layer(method).oneshot(request).await.unwrap();
        assert_eq!(response.status(), 200);
        assert_eq!(tonic::Status::from_header_map(response.headers()).unwrap().code(), code);
        assert!(http_body::Body::is_end_stream(response.body()));
    }
}
