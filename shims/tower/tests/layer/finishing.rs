//! Each request is reported once, with its peak and its error.

use std::sync::{Arc, Mutex};

use axum::body::Body;
use axum::http::Request;
use axum::routing::any;
use heapledger::MIB;
use tower::ServiceExt;

use crate::{app, block, layer, tenant, text};

#[tokio::test]
async fn the_hook_has_each_requests_peak_and_error() {
    let (tenant, seen) = (tenant(), Arc::new(Mutex::new(Vec::new())));
    let log = seen.clone();
    let layer = layer(&tenant).on_finish(move |request| {
        assert_eq!((request.path(), request.tenant().unwrap().name()), ("/", "secret"));
        log.lock()
            .unwrap()
            .push((request.peak() / MIB, request.error().map(|it| it.limit_depth())));
    });
    let handler = async |uri: axum::http::Uri| {
        drop(block(uri.query().unwrap().parse::<usize>().unwrap() * MIB));
        "done"
    };
    let app = app(layer, any(handler));
    let send = |mib: usize| {
        app.clone().oneshot(Request::get(format!("/?{mib}")).body(Body::empty()).unwrap())
    };

    let response = send(4).await.unwrap();
    assert!(seen.lock().unwrap().is_empty(), "its body has yet to be sent");
    text(response).await;
    assert_eq!(send(20).await.unwrap().status(), 413);
    let _full = tenant.charge(40 * MIB);
    assert_eq!(send(1).await.unwrap().status(), 429);
    assert_eq!(*seen.lock().unwrap(), [(4, None), (20, Some(Some(2))), (0, Some(Some(1)))]);
}
