//! An axum service with 20 tenants, which drives itself with ordinary clients beside hostile ones.
//!
//! `service.rs` is what a server would write. The other files are its clients and their checks.
//!
//! With `--serve` it stays up instead, with two leaks to find on the page whose address it prints.
//! `--serve FOLDER` also writes dumps there, one for each line on standard input.

mod client;
mod leaks;
mod serve;
mod service;
mod traffic;

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::try_join_all;
use heapledger::Bytes;
use tokio::net::TcpListener;

use self::client::Client;
use self::service::{Failure, PROCESS_LIMIT, REQUEST_LIMIT, TENANT_LIMIT, TENANTS};
use self::traffic::Tally;

/// The first tenants are the hostile ones.
const HOSTILE: usize = 4;

#[tokio::main(worker_threads = 4)]
async fn main() -> Result<ExitCode, Failure> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let server: SocketAddr = listener.local_addr()?;
    let (tenants, _monitor) = service::start(listener)?;
    match Vec::from_iter(std::env::args().skip(1)).as_slice() {
        [] => {}
        [flag, folder @ ..] if flag == "--serve" && folder.len() < 2 => {
            return serve::serve(server, &tenants, folder.first())
                .await
                .map(|()| ExitCode::SUCCESS);
        }
        _ => return Err("usage: web [--serve [FOLDER]]".into()),
    }
    let client = |tenant: usize| Client { server, tenant };
    let mut has_failed: bool = false;
    let mut check = |passed: bool, what: String| {
        println!("{} {what}", if passed { "ok    " } else { "FAILED" });
        has_failed |= !passed;
    };

    let stop = AtomicBool::new(false);
    let hostile = async {
        let tallies = tokio::try_join!(
            traffic::json_bomb(client(0)),
            traffic::gzip_bomb(client(1)),
            traffic::slow_readers(client(2)),
            traffic::cache_filler(client(3)),
        );
        stop.store(true, Relaxed);
        tallies
    };
    let ordinary = try_join_all((HOSTILE..TENANTS).map(|n| traffic::ordinary(client(n), &stop)));
    let ((json, gzip, slow, filler), ordinary) = tokio::try_join!(hostile, ordinary)?;
    println!("{:.25}", heapledger::root().snapshot_to_depth(1));

    let ordinary: Tally = sum(ordinary);
    check(ordinary.keys().eq(&[200]), format!("ordinary clients, by status: {ordinary:?}"));
    check(json.keys().eq(&[413]), format!("JSON bombs: {json:?}"));
    check(gzip.keys().eq(&[413]), format!("gzip bombs: {gzip:?}"));
    check(slow.keys().eq(&[200, 429]), format!("slow readers: {slow:?}"));
    check(filler.keys().eq(&[200, 429]), format!("filling the cache: {filler:?}"));

    // The slow readers have hung up, and the cache's entries expire.
    for _ in 0..600 {
        if tenants.iter().all(|tenant| tenant.used_exact() < TENANT_LIMIT - REQUEST_LIMIT) {
            break;
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let again: Tally =
        sum(try_join_all((0..TENANTS).map(|n| traffic::ordinary(client(n), &stop))).await?);
    check(again.keys().eq(&[200]), format!("every tenant afterwards: {again:?}"));

    let peak: usize = peak_resident()?;
    let memory = format!("resident memory peaked at {} of {}", Bytes(peak), Bytes(PROCESS_LIMIT));
    check(peak <= PROCESS_LIMIT / 4 * 5, memory);
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn sum(tallies: Vec<Tally>) -> Tally {
    let mut total = Tally::new();
    for (status, count) in tallies.into_iter().flatten() {
        *total.entry(status).or_default() += count;
    }
    total
}

/// The kernel's own high-water mark, which misses no spike. It is an upper bound on anonymous
/// memory, since it has the program's text in it too, and the clients' memory as well.
fn peak_resident() -> Result<usize, Failure> {
    let status: String = std::fs::read_to_string("/proc/self/status")?;
    let line: &str = status.lines().find_map(|it| it.strip_prefix("VmHWM:")).ok_or("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<usize>()? * 1024)
}
