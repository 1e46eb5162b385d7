//! Two leaks to find with the page: one in a tenant's requests, and one in a task with no scope.

use std::sync::Mutex;
use std::time::Duration;

use heapledger::{KIB, MIB};

/// So that the example can stay up, a leak starts afresh after six minutes.
const MOST: usize = 56 * MIB;
const BLOCK: usize = 16 * KIB;

static SESSIONS: Mutex<Vec<Vec<u8>>> = Mutex::new(Vec::new());

/// A handler that stores a session, which nothing ever removes.
pub async fn log_in() {
    let session: Vec<u8> = vec![1; BLOCK];
    keep(&mut SESSIONS.lock().unwrap(), session);
}

/// A task that adds to a batch, which nothing ever sends.
pub async fn collect_telemetry() {
    let mut batch: Vec<Vec<u8>> = Vec::new();
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        let readings: Vec<u8> = vec![2; BLOCK];
        keep(&mut batch, readings);
    }
}

fn keep(blocks: &mut Vec<Vec<u8>>, block: Vec<u8>) {
    if blocks.len() * BLOCK >= MOST {
        blocks.clear();
    }
    blocks.push(block);
}
