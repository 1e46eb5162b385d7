//! Safe code can wrap one `Tracked` in another. Blocks then count twice, and nothing breaks.

#![forbid(unsafe_code)]

use std::hint::black_box;

use heapledger::{KIB, MIB, Plain, Tracked};

#[global_allocator]
static HEAP: Tracked<Plain<Tracked>> = Tracked::new(Plain(Tracked::system()));

#[test]
fn blocks_that_overflow_are_all_given_back() {
    heapledger::overflow::enable(env!("CARGO_TARGET_TMPDIR"), 256 * MIB).unwrap();
    let query = heapledger::root().child("query").limit(3 * MIB).overflow().build().unwrap();
    for size in [100, 4090, 4 * KIB, 20 * KIB, 2 * MIB, 5 * MIB] {
        query.scope(|| {
            let mut blocks = black_box(vec![vec![1u8; size]; (4 * MIB / size).clamp(1, 5000)]);
            for block in &mut blocks {
                block.resize(size * 2, 1);
                block.truncate(size / 2);
                block.shrink_to_fit();
                assert!(block.iter().all(|byte| *byte == 1));
            }
        });
        assert_eq!((query.used_exact(), query.on_disk()), (0, 0), "with blocks of {size}");
    }
    assert_eq!(heapledger::ledger().impossible_credits(), 0);
}

#[test]
fn a_block_that_grows_in_another_scope_moves_there() {
    let [first, second] =
        ["first", "second"].map(|it| heapledger::root().child(it).build().unwrap());
    let mut block = first.scope(|| black_box(vec![1u8; MIB]));
    second.scope(|| block.reserve_exact(MIB));
    assert_eq!(first.used_exact(), 0);
    drop(block);
    assert_eq!(second.used_exact(), 0);
}
