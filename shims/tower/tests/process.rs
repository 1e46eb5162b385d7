//! The process's own limit. It binds every test in a program, so this one has a program to itself.

use std::convert::Infallible;

use heapledger::MIB;
use heapledger::pressure::{Config, Monitor, Reading};
use heapledger_tower::MemoryLayer;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};

#[tokio::test]
async fn a_full_process_answers_503_until_memory_is_freed() {
    let root = heapledger::root();
    let tenant = root.child("tenant").limit(64 * MIB).build().unwrap();
    let hello = service_fn(async |_| Ok::<_, Infallible>(Response::new(String::new())));
    let service = MemoryLayer::new(move |_| (tenant.clone(), MIB)).layer(hello);
    let status =
        async || service.clone().oneshot(Request::new(String::new())).await.unwrap().status();

    root.set_limit(Some(8 * MIB));
    let held = root.charge(9 * MIB).unwrap();
    assert_eq!(status().await, 503);
    drop(held);
    assert_eq!(status().await, 200);

    // The same for real memory that no work holds.
    let (resident, physical) = (255 * MIB, 256 * MIB);
    let full = Reading { resident, purgeable: 0, physical, available: physical - resident };
    let monitor = Monitor::start_with(Config::DEFAULT, move || Ok(full)).unwrap();
    assert_eq!(status().await, 503);
    drop(monitor);
    assert_eq!(status().await, 200);
}
