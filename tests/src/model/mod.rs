//! Compares the ledger with a reference model, on operations that are decoded from bytes. The
//! property tests and the fuzzer both supply such bytes.

mod blocks;
mod compare;
mod failing;
mod kind;
mod ops;
mod overflow;
mod peaks;
mod raw;
mod reference;
mod world;

use heapledger_core::{Backend, Batched, Fixed, Owners};
pub use ops::{STEP_BYTES, describe};
pub use overflow::check_overflow;

use self::ops::{Setup, StorageKind};
use crate::cached::CachedHeap;
use crate::sim::SimGrowing;
use crate::slabs::{PAGE_SIZES, SlabHeap};

/// Runs the operations in `input` on a new ledger over `backend`, and on the model.
///
/// # Panics
/// If the two disagree, or the ledger breaks a promise.
pub fn check(backend: impl Backend, input: &[u8]) {
    check_over(&backend, input);
}

fn check_over(backend: &impl Backend, input: &[u8]) {
    let (setup, steps) = ops::decode(input);
    let Setup { storage, .. } = setup;
    match storage {
        StorageKind::Growing | StorageKind::CrowdedGrowing => {
            world::run::<SimGrowing>(backend, setup, &steps)
        }
        StorageKind::WideBatched => world::run::<Batched<48, 3, 2>>(backend, setup, &steps),
        StorageKind::Batched => world::run::<Batched<8, 3, 2>>(backend, setup, &steps),
        StorageKind::Fixed => world::run::<Fixed<8>>(backend, setup, &steps),
        StorageKind::BatchedWithOwners => {
            world::run::<Batched<5, 3, 2, Owners<12>>>(backend, setup, &steps)
        }
        StorageKind::FixedWithOwners => world::run::<Fixed<4, Owners<8>>>(backend, setup, &steps),
    }
}

/// [`check`] with owners kept by page, for each page size. The table must give all its memory back.
pub fn check_by_page(input: &[u8]) {
    for heap in PAGE_SIZES.map(SlabHeap::by_page) {
        check_over(&heap, input);
        SlabHeap::assert_nothing_is_left(&heap);
    }
}

/// [`check`] with a cache in front of the backend, which must lose no block.
pub fn check_behind_cache(input: &[u8]) {
    check(CachedHeap, input);
    CachedHeap::assert_nothing_is_lost();
}
