//! Taking this hart offline while its leases hold bytes, and bringing it back.

use alloc::boxed::Box;
use core::hint::black_box;

use heapledger_core::MIB;
use kernel::csr;
use kernel::port::{LEDGER, Scope};
use kernel::scheduler::{all_finished, idle, spawn};

use crate::{TAG, process};

const BYTES: usize = 100;
const BLOCK: usize = BYTES + TAG;

fn block() -> Box<[u8; BYTES]> {
    black_box(Box::new([0; BYTES]))
}

pub fn check() {
    let (daemon, reader) = (process("daemon", MIB), process("reader", MIB));
    drop(LEDGER.swap_scope(Scope::from(daemon.clone())));
    let early = [block(), block()];
    assert!(daemon.deferred() > 0, "there is nothing to drain");

    LEDGER.end_context();
    assert_eq!((daemon.used(), daemon.deferred()), (2 * BLOCK, 0));
    assert_eq!(LEDGER.current(), LEDGER.root());
    assert_eq!(LEDGER.root().deferred(), 0);

    // What it allocates on its way down goes straight to the tree.
    let late = daemon.scope(|| {
        let late = block();
        assert_eq!((daemon.used(), daemon.deferred()), (3 * BLOCK, 0));
        late
    });

    // The other harts go on, and free what it left.
    spawn(&reader, move || {
        assert_ne!(csr!("mhartid"), 0);
        drop((early, late));
    });
    while !all_finished() {
        idle();
    }
    assert_eq!((daemon.used_exact(), reader.used_exact()), (0, 0));

    LEDGER.resume_context();
    LEDGER.flush();
    daemon.scope(|| {
        let _blocks = [block(), block()];
        assert!(daemon.deferred() > 0, "the hart did not get a lease again");
    });
}
