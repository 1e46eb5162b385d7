//! Blocks whose whole life the optimiser can see. Only an optimised build can fail these, so CI also
//! runs them in release mode, with and without LTO.

use std::hint::black_box;

type Counts = Box<[u32; 16]>;

/// Each use gets its own copy of the two loops. LLVM inlines a free in them, but not the allocation.
macro_rules! leaves_nothing {
    ($name:ident, $new:expr) => {
        #[test]
        fn $name() {
            fn consume(groups: &mut [&mut [Option<Counts>]], index: usize) -> u32 {
                let mut sum = 0;
                for group in groups {
                    for place in group.iter_mut() {
                        if let Some(counts) = place.take() {
                            sum += counts[index % 16];
                        }
                    }
                }
                sum
            }
            #[inline(never)]
            fn work(written: usize, read: usize) -> u32 {
                let mut counts: Counts = $new;
                counts[written % 16] += 1;
                consume(&mut [&mut [Some(counts)]], read)
            }
            let query = heapledger::root().child("query").limit(32 << 10).build().unwrap();
            let outcome = query.scope(|| {
                (0..1000).for_each(|_| _ = black_box(work(black_box(1), black_box(2))));
                heapledger::checkpoint()
            });
            assert_eq!((query.used_exact(), outcome), (0, Ok(())));
        }
    };
}

leaves_nothing!(a_zeroed_block_is_credited, vec![0; 16].into_boxed_slice().try_into().unwrap());
leaves_nothing!(a_filled_block_is_credited, Box::new([2; 16]));
leaves_nothing!(a_resized_block_is_credited, {
    let mut counts = vec![0; 3];
    counts.resize(16, 1);
    counts.into_boxed_slice().try_into().unwrap()
});
