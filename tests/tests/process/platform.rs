//! What differs between platforms. `.ci/full platforms` runs all of this folder on each.

#[test]
fn pressure_has_no_status_without_a_monitor() {
    assert!(heapledger::pressure::status().is_none());
}

/// The standard library allocates for a thread-local on some systems, and so re-enters the ledger.
#[test]
#[cfg_attr(target_os = "wasi", ignore = "needs threads")]
fn a_threads_first_thread_local_may_come_after_any_number_of_blocks() {
    thread_local!(static LOCAL: String = String::from("local"));
    let query = crate::tracker(heapledger::MIB);
    for blocks in 0..16 {
        let work = move || {
            (0..blocks).for_each(|_| drop(std::hint::black_box(Box::new(0u8))));
            LOCAL.with(String::len)
        };
        let worker = std::thread::spawn(query.scope(|| heapledger::carry(work)));
        assert_eq!(worker.join().unwrap(), 5);
    }
    assert!(query.peak() >= 5);
}
