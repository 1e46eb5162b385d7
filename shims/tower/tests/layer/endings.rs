//! How a request's tasks and its response's body end.

use std::convert::Infallible;
use std::future::pending;

use axum::body::Body;
use axum::routing::any;
use futures_util::{FutureExt, stream};
use heapledger::{MIB, current};
use http_body_util::BodyExt;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::unbounded_channel;

use crate::{REQUEST_LIMIT, app, block, call, connect, layer, tenant, text};

async fn hold(bytes: usize) {
    let _held = block(bytes);
    pending().await
}

#[tokio::test]
async fn tasks_last_until_the_body_ends_and_that_is_no_cancellation() {
    let (tenant, (send, mut tasks)) = (tenant(), unbounded_channel());
    let handler = async move || {
        send.send(tokio::spawn(current().run(hold(MIB)))).unwrap();
        "done"
    };
    let response = call(&app(layer(&tenant), any(handler)), Body::empty()).await;
    let task = tasks.recv().await.unwrap();
    while tenant.used_exact() < MIB {
        assert!(!task.is_finished());
        tokio::task::yield_now().await;
    }
    assert_eq!(text(response).await, "done");
    assert!(task.await.unwrap().is_err());
    assert!(tenant.used_exact() < MIB / 10);
    assert_eq!(tenant.totals().cancellations, 0);
}

#[tokio::test]
async fn tasks_end_when_the_client_goes() {
    let (tenant, (send, mut tasks)) = (tenant(), unbounded_channel());
    let handler = async move || {
        send.send(tokio::spawn(current().run(hold(MIB)))).unwrap();
        hold(MIB).await;
    };
    let mut stream = connect(app(layer(&tenant), any(handler))).await;
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    let task = tasks.recv().await.unwrap();
    drop(stream);
    assert!(task.await.unwrap().is_err());
    assert!(tenant.used_exact() < MIB / 10);
}

#[tokio::test]
async fn a_body_that_passes_the_limit_is_broken_off_and_freed() {
    let tenant = tenant();
    let hoarder = async || {
        let mut hoard = Vec::new();
        Body::from_stream(stream::repeat_with(move || {
            hoard.push(block(MIB));
            Ok::<_, Infallible>("more")
        }))
    };
    let mut body = call(&app(layer(&tenant), any(hoarder)), Body::empty()).await.into_body();
    let mut frames = 0;
    while body.frame().await.unwrap().is_ok() {
        frames += 1;
    }
    assert_eq!(frames, REQUEST_LIMIT / MIB - 1);
    assert!(tenant.used_exact() < MIB / 10);
}

#[tokio::test]
async fn cancelling_wakes_a_body_that_waits() {
    let tenant = tenant();
    let idle =
        async || Body::from_stream(stream::once(hold(MIB).map(|()| Ok::<_, Infallible>(""))));
    let body = call(&app(layer(&tenant), any(idle)), Body::empty()).await.into_body();
    let reader = tokio::spawn(body.collect());
    while tenant.used_exact() < MIB {
        tokio::task::yield_now().await;
    }
    tenant.cancel();
    assert!(reader.await.unwrap().is_err());
    assert!(tenant.used_exact() < MIB / 10);
}
