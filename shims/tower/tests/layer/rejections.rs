//! A request that is turned away gets a valid answer, and leaves the inner service as it was.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::http::{Method, Request, Response, StatusCode};
use axum::routing::any;
use futures_util::FutureExt;
use heapledger::{MIB, Tenants};
use heapledger_tower::MemoryLayer;
use http_body_util::BodyExt;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt};

use crate::{app, layer, tenant, text};

/// Answers with the number of calls that it has had.
#[derive(Clone)]
struct Counter(usize);

impl<B> Service<Request<B>> for Counter {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Request<B>) -> Self::Future {
        self.0 += 1;
        ready(Ok(Response::new(self.0.to_string())))
    }
}

/// The answer of a tenant that is over its limit.
async fn refusal(method: Method, content_type: &str) -> Response<Body> {
    let tenant = tenant();
    let _full = tenant.charge(64 * MIB).unwrap();
    let request = Request::builder().method(method).header("content-type", content_type);
    let response = layer(&tenant).layer(Counter(0)).oneshot(request.body(Body::empty()).unwrap());
    response.await.unwrap().map(Body::new)
}

#[tokio::test]
async fn a_refusal_that_may_pass_says_when_to_retry() {
    let full = refusal(Method::GET, "text/plain").await;
    assert_eq!((full.status().as_u16(), &full.headers()["retry-after"]), (429, &1.into()));

    for (status, retries) in [(503, true), (413, false)] {
        let reject = move |_: &_| Err(StatusCode::from_u16(status).unwrap().into());
        let response =
            crate::call(&app(MemoryLayer::try_new(reject), any(())), Body::empty()).await;
        assert_eq!(response.status(), status);
        assert_eq!(response.headers().contains_key("retry-after"), retries);
    }
}

#[tokio::test]
async fn a_refused_head_has_the_length_of_a_get_and_no_body() {
    let get = text(refusal(Method::GET, "text/plain").await).await;
    let head = refusal(Method::HEAD, "text/plain").await;
    assert_eq!(head.headers()["content-length"], get.len().to_string());
    assert_eq!(text(head).await, "");
}

#[tokio::test]
async fn only_a_grpc_call_is_refused_with_status_200() {
    for (method, content_type, status) in [
        (Method::POST, "application/grpc+proto", 200),
        (Method::POST, "Application/GRPC; charset=utf-8", 200),
        (Method::POST, "application/grpc-web-text", 200),
        (Method::POST, "application/grpcish", 429),
        (Method::CONNECT, "application/grpc", 429),
        (Method::GET, "application/grpc", 429),
    ] {
        assert_eq!(refusal(method, content_type).await.status(), status, "{content_type}");
    }
}

#[tokio::test]
async fn a_refusal_gives_back_what_poll_ready_reserved() {
    let tenant = tenant();
    let mut first = layer(&tenant).layer(ConcurrencyLimit::new(Counter(0), 1));
    let second = first.clone();
    let full = tenant.charge(64 * MIB).unwrap();
    let ready = ServiceExt::<Request<Body>>::ready(&mut first).await.unwrap();
    assert_eq!(ready.call(Request::new(Body::empty())).await.unwrap().status(), 429);
    drop(full);
    let served = second.oneshot(Request::new(Body::empty())).now_or_never();
    assert_eq!(served.expect("the permit is still held").unwrap().status(), 200);
}

#[tokio::test]
async fn the_inner_service_keeps_its_state_and_is_called_in_order() {
    let mut service = layer(&tenant()).layer(Counter(0));
    let mut calls = Vec::new();
    for _ in 0..3 {
        let ready = ServiceExt::<Request<Body>>::ready(&mut service).await.unwrap();
        calls.push(ready.call(Request::new(Body::empty())));
    }
    for expected in ["3", "2", "1"] {
        let body = calls.pop().unwrap().await.unwrap().into_body();
        assert_eq!(body.collect().await.unwrap().to_bytes(), expected);
    }
}

#[tokio::test]
async fn no_name_in_a_header_does_harm() {
    let tenants = Tenants::new(&tenant(), |name| (name != "stranger").then_some(MIB)).capacity(1);
    let _busy = tenants.get("acme").unwrap();
    let layer = MemoryLayer::try_new(move |request| {
        let name = request.headers.get("tenant").ok_or(StatusCode::UNAUTHORIZED)?;
        Ok((tenants.get(name)?, MIB))
    });
    let app = app(layer, any(async || heapledger::current().parent().unwrap().name().to_owned()));
    for (name, status, grpc_status) in [
        (None, 401, "16"),
        (Some(&b""[..]), 400, "3"),
        (Some(b"\xff\xfe"), 400, "3"),
        (Some(&[b'a'; 5000]), 400, "3"),
        (Some(b"stranger"), 403, "7"),
        (Some(b"second"), 503, "14"),
    ] {
        let send = async |content_type| {
            let request = Request::post("/").header("content-type", content_type);
            let request =
                name.iter().fold(request, |request, name| request.header("tenant", *name));
            app.clone().oneshot(request.body(Body::empty()).unwrap()).await.unwrap()
        };
        assert_eq!(send("text/plain").await.status(), status);
        assert_eq!(send("application/grpc").await.headers()["grpc-status"], grpc_status);
    }
    let request = Request::get("/").header("tenant", "acme").body(Body::empty()).unwrap();
    assert_eq!(text(app.oneshot(request).await.unwrap()).await, "acme");
}
