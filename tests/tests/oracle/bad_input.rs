//! Bad input gets a typed error, and changes no figure.

use std::alloc::{GlobalAlloc, Layout};

use heapledger_core::{Batched, Error, Fixed, MAX_DEPTH, MAX_NAME, Plain, Tag, Tracked};
use heapledger_tests::heap::CheckedHeap;
use heapledger_tests::sim::{SimLedger, Thread};

use crate::{Block, child, figures, refuser};

#[test]
fn sizes_beyond_counting() {
    let ledger = <SimLedger>::new();
    let heap = Tracked::with(&ledger, CheckedHeap::with_step(4096));
    let (root, max) = (ledger.root(), isize::MAX as usize);
    Thread::on(&ledger, 0).run(|| {
        for bytes in [max, max + 1, usize::MAX] {
            assert_eq!(root.try_charge(bytes).unwrap_err(), Error::TooLarge);
            assert_eq!(root.charge(bytes).unwrap_err(), Error::TooLarge);
        }
        let layout = Layout::from_size_align(max, 1).unwrap();
        assert_eq!(heap.allocator(&root).try_allocate(layout), Err(Error::TooLarge));
        assert!(Block::new(&heap, max).is_none());
        assert_eq!(figures(&root), (0, 0));
        let _half = root.charge(max / 2).unwrap();
        assert_eq!(root.charge(max / 2).unwrap_err(), Error::TooLarge);
        assert_eq!(root.try_charge(max / 2).unwrap_err(), Error::TooLarge);
        assert_eq!((figures(&root), root.refusals()), ((max / 2, max / 2), 0));
    });
}

#[test]
fn a_tree_too_deep() {
    let ledger = <SimLedger>::new();
    let leaf = (0..MAX_DEPTH).fold(ledger.root(), |parent, _| child(&parent, "x", Some(1 << 20)));
    assert_eq!(leaf.child("x").build().unwrap_err(), Error::TooDeep);
    let _held = Thread::on(&ledger, 0).run(|| leaf.try_charge(9).unwrap());
    assert_eq!(ledger.root().used(), 9);
}

#[test]
fn a_name_too_long() {
    let ledger = <SimLedger>::new();
    let longest = "é".repeat(MAX_NAME / 2);
    assert_eq!(child(&ledger.root(), &longest, None).name(), longest);
    let error = ledger.root().child(&format!("{longest}!")).build().unwrap_err();
    assert_eq!(error.to_string(), "a tracker's name may have 64 bytes, and this one has 65");
}

#[test]
fn a_long_path_keeps_its_end() {
    let ledger = <SimLedger>::new();
    let name = "é".repeat(MAX_NAME / 2);
    let leaf = child(&child(&ledger.root(), &name, None), &name, Some(0));
    assert_eq!(refuser(leaf.try_charge(1)), format!("…{}/{name}", "é".repeat(12)));
}

#[test]
fn a_name_stays_text() {
    let ledger = <SimLedger>::new();
    let sly = child(&ledger.root(), "a\nb\x1b[2J\u{202e}", Some(0));
    let escaped = r"a\nb\u{1b}[2J\u{202e}";
    assert_eq!(refuser(sly.try_charge(1)), format!("root/{escaped}"));
    let table = ledger.root().snapshot().to_string();
    assert!(table.contains(escaped) && table.lines().count() == 4, "{table}");
}

#[test]
fn a_tag_that_was_never_given_out_costs_no_slot_in_any_storage() {
    macro_rules! check {
        ($storage:ty) => {
            let ledger = SimLedger::<$storage>::new();
            ledger.charge(8).unwrap();
            ledger.credit(Tag::from(1), 8);
            let only = ledger.root().child("only").build().unwrap();
            assert_eq!((figures(&only), ledger.root().used_exact()), ((0, 0), 0));
        };
    }
    check!(Fixed<2>);
    check!(Batched<2, 1, 1>);
}

/// Gives out an address with no memory behind it, for blocks that are never touched.
struct Untouched;

// SAFETY: it is not a real allocator, and bound allocators write no tag.
unsafe impl GlobalAlloc for Untouched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        std::ptr::without_provenance_mut(layout.align())
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

/// On a 32-bit target these are ten blocks of 256 MiB.
#[test]
fn forced_charges_past_half_of_the_address_space_stay_over_the_limit() {
    macro_rules! check {
        ($ledger:expr) => {
            let (ledger, size) = (&*$ledger, usize::MAX / 16 + 1);
            let heap = Tracked::with(ledger, Plain(Untouched));
            let query = ledger.root().child("query").limit(64 << 20).build().unwrap();
            let (allocator, layout) = (heap.allocator(&query), Layout::array::<u8>(size).unwrap());
            Thread::on(ledger, 0).run(|| {
                let blocks = (1..=10).map(|count| {
                    let block = allocator.try_allocate(layout).unwrap();
                    assert_eq!(figures(&query), (count * size, count * size));
                    let stop = query.scope(|| ledger.checkpoint());
                    assert!(matches!(stop, Err(Error::OverLimit { used, .. }) if used == count * size));
                    assert!(query.try_charge(1).is_err());
                    block
                });
                for block in blocks.collect::<Vec<_>>() {
                    // SAFETY: the block is this allocator's, and has this layout.
                    unsafe { allocator.free(block, layout) };
                }
            });
            assert_eq!(figures(&query), (0, 10 * size));
        };
    }
    check!(Box::<SimLedger>::default());
    check!(Box::<SimLedger<Fixed<2>>>::default());
}
