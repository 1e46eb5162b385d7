//! The routes of `inspect()`. Chromium drives the page itself, in `tests/page`.

use std::io::Read;

use axum::Router;
use axum::body::{Body, Bytes};
use heapledger::{MIB, Tracked, profile, root};
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::ServiceExt;

#[global_allocator]
static HEAP: Tracked = Tracked::system();

/// Sends a line such as `GET /metrics` to the service at the prefix `/ops`.
async fn send(line: &str, headers: &[(&str, &str)]) -> Response<Bytes> {
    let (method, path) = line.split_once(' ').unwrap();
    let mut request = Request::builder().method(method).uri(format!("/ops{path}"));
    for (name, value) in headers {
        request = request.header(*name, *value);
    }
    let app = Router::new().nest_service("/ops", heapledger_tower::inspect());
    let response = app.oneshot(request.body(Body::empty()).unwrap()).await.unwrap();
    let (parts, body) = response.into_parts();
    Response::from_parts(parts, body.collect().await.unwrap().to_bytes())
}

fn text(response: &Response<Bytes>) -> &str {
    std::str::from_utf8(response.body()).unwrap()
}

#[tokio::test]
async fn it_serves_the_page_the_snapshot_and_the_metrics() {
    let tenant = root().child("served").build().unwrap();
    let _left = tenant.child("request").build().unwrap().scope(|| vec![1u8; MIB]);
    for path in ["GET ", "GET /"] {
        let page = send(path, &[]).await;
        assert!(text(&page).starts_with("<!doctype html>"));
        assert_eq!(page.headers()["content-security-policy"], "frame-ancestors 'none'");
    }
    let snapshot: serde_json::Value =
        serde_json::from_slice(send("GET /snapshot.json", &[]).await.body()).unwrap();
    let served = snapshot["children"].as_array().unwrap().iter().find(|it| it["name"] == "served");
    assert_eq!((&snapshot["version"], &served.unwrap()["retained"]), (&1.into(), &MIB.into()));
    let metrics = send("GET /metrics", &[]).await;
    assert!(
        text(&metrics).contains("heapledger_retained_bytes{tracker=\"root/served\"} 1048576\n")
    );
}

#[tokio::test]
async fn it_works_where_no_router_takes_the_prefix_off() {
    let request = Request::get("/any/prefix/snapshot.json").body(()).unwrap();
    let response = heapledger_tower::inspect().oneshot(request).await.unwrap();
    assert_eq!(response.headers()["content-type"], "application/json");
}

#[tokio::test]
async fn a_bad_request_is_told_why() {
    for (line, status, why) in [
        ("GET /debug/pprof/profile", 404, "heap and allocs"),
        ("GET /debug/pprof/heap?seconds=30", 400, "diff_base"),
        ("GET /stacks.json?since=noon", 400, "since"),
        ("POST /metrics", 405, "GET"),
    ] {
        let response = send(line, &[]).await;
        assert!(response.status() == status && text(&response).contains(why), "{response:?}");
    }
}

#[tokio::test]
async fn only_a_post_from_the_pages_own_origin_drives_the_profiler() {
    const HOST: (&str, &str) = ("host", "ops.example:8080");
    let strangers: [&[(&str, &str)]; 5] = [
        &[HOST, ("sec-fetch-site", "cross-site")],
        &[HOST, ("sec-fetch-site", "same-site")],
        &[HOST, ("origin", "http://ops.example:9090")],
        &[HOST, ("origin", "null")],
        &[("origin", "http://ops.example:8080")],
    ];
    let own: [&[(&str, &str)]; 3] = [
        &[],
        &[HOST, ("origin", "http://ops.example:8080")],
        &[
            ("host", "10.0.0.1"),
            ("origin", "https://proxy.example"),
            ("sec-fetch-site", "same-origin"),
        ],
    ];
    for own in own {
        for (path, was_recording) in [("/profiler/start", false), ("/profiler/stop", true)] {
            assert_eq!(send(&format!("GET {path}"), own).await.status(), 405);
            for stranger in strangers {
                assert_eq!(send(&format!("POST {path}"), stranger).await.status(), 403);
            }
            assert_eq!(profile::is_recording(), was_recording);
            assert_eq!(send(&format!("POST {path}"), own).await.status(), 200);
            assert_eq!(profile::is_recording(), !was_recording);
        }
    }

    let off = send("GET /debug/pprof/heap", &[]).await;
    assert!(off.status() == 409 && text(&off).contains("profiler/start"));
    send("POST /profiler/start", &[]).await;
    let _held = root().child("profiled").build().unwrap().scope(|| vec![1u8; MIB]);
    // A second operator's click must not forget what the first has recorded.
    send("POST /profiler/start", &[]).await;
    for line in ["GET /debug/pprof/heap?gc=1", "GET /debug/pprof/allocs"] {
        let mut profile = Vec::new();
        flate2::read::GzDecoder::new(&send(line, &[]).await.body()[..])
            .read_to_end(&mut profile)
            .unwrap();
        assert!(String::from_utf8_lossy(&profile).contains("root/profiled"));
    }
}

#[tokio::test]
async fn one_counter_has_every_request_that_was_turned_away() {
    let tenant = root().child("full").limit(MIB).build().unwrap();
    let _full = tenant.charge(2 * MIB);
    let layer = heapledger_tower::MemoryLayer::new(move |_| (tenant.clone(), MIB));
    let app: Router = Router::new().fallback(async || "hello").layer(layer);
    for _ in 0..34 {
        let request = Request::get("/rows?token=secret").body(Body::empty()).unwrap();
        assert_eq!(app.clone().oneshot(request).await.unwrap().status(), 429);
    }
    let metrics = send("GET /metrics", &[]).await;
    for (limit, count) in [("request", 0), ("tenant", 34), ("process", 0)] {
        let line = format!("heapledger_rejected_requests_total{{limit=\"{limit}\"}} {count}\n");
        assert!(text(&metrics).contains(&line), "{}", text(&metrics));
    }
    // A query may have secrets in it, so the page does not get it.
    let state = send("GET /state.json", &[]).await;
    assert!(text(&state).contains("\"GET /rows\"") && !text(&state).contains("secret"));
}
