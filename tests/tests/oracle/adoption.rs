//! A port that allocates while it adopts a context.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use heapledger_core::{Batched, Context, Ledger, Plain, Platform, Tracked};

struct Allocating;

thread_local! {
    static CONTEXT: Context = const { Context::new() };
    static IS_READY: Cell<bool> = const { Cell::new(false) };
}

// SAFETY: each thread has a context of its own, and there is one ledger.
unsafe impl Platform for Allocating {
    const NEW: Self = Self;

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        CONTEXT.with(|context| f(Some(context)))
    }

    fn cpu_id(&self) -> Option<usize> {
        Some(0)
    }

    fn adopt_context(&self) -> bool {
        // SAFETY: the size is not 0.
        IS_READY.get() && !unsafe { HEAP.alloc(Layout::new::<[u8; 64]>()) }.is_null()
    }
}

static LEDGER: Ledger<Allocating, Batched<8, 2, 1>> = Ledger::new();
static HEAP: Tracked<Plain<System>, Ledger<Allocating, Batched<8, 2, 1>>> =
    Tracked::with(&LEDGER, Plain(System));

#[test]
fn the_ports_own_block_is_the_roots_and_is_forced() {
    let query = LEDGER.root().child("query").limit(40).build().unwrap();
    IS_READY.set(true);
    let block = query.scope(|| LEDGER.refusable(16, || crate::Block::new(&HEAP, 16).ok_or(())));
    assert!(block.is_ok());
    assert_eq!(
        (query.used_exact(), query.refusals(), LEDGER.root().used_exact()),
        (17, 0, 17 + 65)
    );
}
