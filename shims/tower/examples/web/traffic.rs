//! What the ordinary and the hostile clients send.

use std::collections::BTreeMap;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use axum::body::Bytes;
use axum::http::StatusCode;
use flate2::{Compression, write::GzEncoder};

use crate::client::Client;
use crate::service::Failure;

/// How many answers had each status.
pub type Tally = BTreeMap<u16, usize>;

/// How many refusals each hostile client goes on for.
const REFUSALS: usize = 20;

/// A hostile client that is never refused gives up after this many requests.
const MOST_REQUESTS: usize = 500;

static ZEROS: [u8; 1 << 20] = [0; 1 << 20];

fn zeros(bytes: usize) -> Bytes {
    Bytes::from_static(&ZEROS[..bytes])
}

pub fn document(elements: usize) -> Bytes {
    format!("[{}0]", r#"{"":0},"#.repeat(elements)).into()
}

fn gzip(bytes: usize) -> Result<Bytes, Failure> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    for start in (0..bytes).step_by(ZEROS.len()) {
        encoder.write_all(&ZEROS[..ZEROS.len().min(bytes - start)])?;
    }
    Ok(encoder.finish()?.into())
}

/// A request for each endpoint.
pub fn ordinary_requests(key: usize) -> Result<[(String, Bytes); 8], Failure> {
    Ok([
        ("POST /json".into(), document(100)),
        ("POST /gzip".into(), gzip(100_000)?),
        ("POST /upload".into(), zeros(200_000)),
        ("GET /download/8".into(), Bytes::new()),
        ("GET /report/100000".into(), Bytes::new()),
        ("GET /even/100000".into(), Bytes::new()),
        (format!("PUT /cache/{key}"), zeros(10_000)),
        (format!("GET /cache/{key}"), Bytes::new()),
    ])
}

/// Calls every endpoint in turn, at least once, until `stop` is set.
pub async fn ordinary(client: Client, stop: &AtomicBool) -> Result<Tally, Failure> {
    let requests: [(String, Bytes); 8] = ordinary_requests(client.tenant)?;
    let mut tally = Tally::new();
    loop {
        for (line, body) in &requests {
            *tally.entry(client.call(line, body.clone()).await?.as_u16()).or_default() += 1;
        }
        if stop.load(Relaxed) {
            return Ok(tally);
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Sends requests, which are given their number, until enough have been refused.
async fn until_refused<F: Future<Output = Result<StatusCode, Failure>>>(
    mut request: impl FnMut(usize) -> F,
) -> Result<Tally, Failure> {
    let mut tally = Tally::new();
    for number in 0..MOST_REQUESTS {
        *tally.entry(request(number).await?.as_u16()).or_default() += 1;
        if number + 1 - tally.get(&200).unwrap_or(&0) == REFUSALS {
            break;
        }
    }
    Ok(tally)
}

/// 2 MB of JSON that takes about 190 MiB when it is parsed.
pub async fn json_bomb(client: Client) -> Result<Tally, Failure> {
    let bomb: Bytes = document(300_000);
    until_refused(|_| client.call("POST /json", bomb.clone())).await
}

/// 260 KB of gzip that unpack to 256 MiB.
pub async fn gzip_bomb(client: Client) -> Result<Tally, Failure> {
    let bomb: Bytes = tokio::task::spawn_blocking(|| gzip(256 << 20)).await??;
    until_refused(|_| client.call("POST /gzip", bomb.clone())).await
}

/// Asks for one report of 7 MiB after another, and reads none of them.
pub async fn slow_readers(client: Client) -> Result<Tally, Failure> {
    let unread = std::sync::Mutex::new(Vec::new());
    until_refused(|_| async {
        let response = client.open("GET /report/7340032", Bytes::new()).await?;
        let status: StatusCode = response.status();
        unread.lock().unwrap().push(response);
        Ok(status)
    })
    .await
}

/// Stores 1 MiB under one new key after another.
pub async fn cache_filler(client: Client) -> Result<Tally, Failure> {
    until_refused(async |number: usize| {
        client.call(&format!("PUT /cache/filler-{number}"), zeros(1 << 20)).await
    })
    .await
}
