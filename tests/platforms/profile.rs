//! Each system has its own unwinder, and its own way to list what is loaded.

use std::hint::black_box;

use heapledger::{MIB, Tracked, profile};

#[global_allocator]
static HEAP: Tracked = Tracked::system();

#[inline(never)]
fn load_rows() -> Vec<u8> {
    black_box(vec![0; 8 * MIB])
}

#[test]
fn a_profile_has_the_tracker_and_the_caller() {
    profile::start(profile::Options::default()).unwrap();
    let query = heapledger::root().child("query").build().unwrap();
    let _rows = query.scope(load_rows);
    let largest = &profile::live().unwrap().stacks[0];
    assert_eq!((&*largest.tracker, largest.bytes), ("root/query", 8 * MIB));
    // WebAssembly cannot read its own stack.
    let has_caller = largest.functions().any(|name| name.contains("load_rows"));
    assert_eq!(has_caller, !cfg!(target_family = "wasm"), "{largest:#?}");
}
