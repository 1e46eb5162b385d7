//! Scopes that end in the wrong place, and the allocation that `refusable` asks about.

use heapledger_tests::sim::{SimLedger, Thread};

use crate::child;

#[test]
fn a_scope_that_ends_on_another_thread_leaves_no_context_in_a_strangers_scope() {
    let ledger = <SimLedger>::new();
    let [first, second] = [0, 1].map(|cpu| Thread::on(&ledger, cpu));
    let gone = child(&ledger.root(), "gone", None);
    // As a generator does, the closure starts on one thread and ends on another.
    first.run(|| gone.scope(|| second.take_over()));
    drop(gone);
    first.run(|| ledger.checkpoint()).unwrap();
    let strangers: Vec<_> = (0..100).map(|_| child(&ledger.root(), "stranger", None)).collect();
    assert_eq!(first.run(|| ledger.current()).name(), "gone");
    assert_eq!(second.run(|| ledger.current()), ledger.root());
    drop(strangers);
}
