//! A 32-bit process can hold more than a signed word counts. It has its addresses to itself here.

#![cfg(all(target_os = "linux", target_pointer_width = "32"))]

use std::hint::black_box;

use heapledger::{Error, MIB, Tracked};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

#[test]
fn a_tracker_stays_over_its_limit_past_2_gib() {
    let query = heapledger::root().child("query").limit(64 * MIB).build().unwrap();
    let mut blocks: Vec<Vec<u8>> = Vec::with_capacity(10);
    for count in 1..=10 {
        // They are never touched, and so take no real memory.
        blocks.push(query.scope(|| black_box(vec![0; 256 * MIB])));
        assert!(query.used_exact() >= (count * 256).min(2047) * MIB, "{count} blocks");
        assert!(matches!(query.scope(heapledger::checkpoint), Err(Error::OverLimit { .. })));
        assert!(query.try_charge(1).is_err());
    }
    drop(blocks);
    assert_eq!((query.used_exact(), query.scope(heapledger::checkpoint)), (0, Ok(())));
}
