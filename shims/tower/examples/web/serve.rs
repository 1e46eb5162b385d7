//! `--serve`: the service stays up under light traffic, with two leaks, and shows its page.

use std::net::SocketAddr;
use std::time::Duration;

use axum::body::Bytes;
use heapledger::{MIB, Tracker};

use crate::client::Client;
use crate::service::{Failure, TENANTS};
use crate::{leaks, traffic};

/// The tenant whose requests leak.
const LEAKER: usize = 7;

pub async fn serve(
    server: SocketAddr,
    tenants: &[Tracker],
    folder: Option<&String>,
) -> Result<(), Failure> {
    if let Some(dumps) = folder.map(heapledger::report::dump_to).transpose()? {
        std::thread::spawn(move || {
            std::io::stdin().lines().for_each(|_| match dumps.dump() {
                Ok(path) => println!("a dump is in {}", path.display()),
                Err(error) => eprintln!("{error}"),
            });
            // With no more input, the guard is still needed for the dump of a shortage.
            std::mem::forget(dumps);
        });
    }
    tenants[LEAKER].set_limit(Some(64 * MIB));
    tokio::spawn(leaks::collect_telemetry());
    println!("the page is at http://{server}/debug/memory");

    let (requests, bomb) = (traffic::ordinary_requests(0)?, traffic::document(40_000));
    for round in 0.. {
        Client { server, tenant: LEAKER }.call("POST /log-in", Bytes::new()).await?;
        let (line, body) = &requests[round / 3 % requests.len()];
        Client { server, tenant: round % TENANTS }.call(line, body.clone()).await?;
        if round % 300 == 10 {
            // This one is refused, perhaps before all of it has been sent.
            _ = Client { server, tenant: 0 }.call("POST /json", bomb.clone()).await;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    Ok(())
}
