//! `measure`.

use std::hint::black_box;
use std::sync::Barrier;
use std::thread;

use heapledger::report::Measurement;
use heapledger::{KIB, carry, measure, measure_async};

fn figures<R>((_, cost): (R, Measurement)) -> (usize, usize, usize) {
    (cost.peak, cost.retained, cost.allocations)
}

fn block(bytes: usize) -> Vec<u8> {
    black_box(Vec::with_capacity(bytes))
}

#[test]
fn it_is_exact_while_other_threads_measure() {
    thread::scope(|threads| {
        for n in 1..=4 {
            threads.spawn(move || {
                for _ in 0..200 {
                    let work = || {
                        drop(block(n * 8 * KIB));
                        (0..n).for_each(|_| drop(block(60)));
                        block(60)
                    };
                    assert_eq!(figures(measure(work)), (n * 8 * KIB, 64, n + 2));
                }
            });
        }
    });
}

#[test]
fn it_nests_and_ignores_older_blocks() {
    let older = block(64 * KIB);
    let outer = measure(|| {
        drop(older);
        let kept = block(8 * KIB);
        assert_eq!(figures(measure(|| drop(block(4 * KIB)))), (4 * KIB, 0, 1));
        assert_eq!(figures(measure(|| ())), (0, 0, 0));
        kept
    });
    assert_eq!(figures(outer), (12 * KIB, 8 * KIB, 2));
}

#[test]
fn it_sees_a_peak_that_several_threads_make() {
    let all_hold = Barrier::new(3);
    let hold = || {
        let _block = block(8 * KIB);
        all_hold.wait();
    };
    let spread = || {
        let workers = [(); 3].map(|()| carry(hold));
        // Starting a thread allocates, which is not what is being measured.
        heapledger::root().scope(|| thread::scope(|all| _ = workers.map(|it| all.spawn(it))));
    };
    assert_eq!(figures(measure(spread)), (24 * KIB, 0, 3));
}

#[test]
fn a_future_is_measured_across_threads_and_apart_from_other_tasks() {
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).build().unwrap();
    let work = |n: usize| async move {
        let scratch = block(n * 8 * KIB);
        // The runtime's list of deferred wakers is not the future's.
        heapledger::root().scoped(tokio::task::yield_now()).await;
        let kept = block(4 * KIB);
        drop(scratch);
        kept
    };
    let tasks: Vec<_> = (1..=4).map(|n| (n, runtime.spawn(measure_async(work(n))))).collect();
    for (n, task) in tasks {
        let expected = (n * 8 * KIB + 4 * KIB, 4 * KIB, 2);
        assert_eq!(figures(runtime.block_on(task).unwrap()), expected);
    }
}

#[test]
fn the_total_counts_freed_blocks_and_growth() {
    let ((), cost) = measure(|| {
        (0..10).for_each(|_| drop(block(8 * KIB)));
        black_box(&mut block(8 * KIB)).reserve_exact(16 * KIB);
    });
    assert_eq!((cost.allocated, cost.peak, cost.allocations), (96 * KIB, 16 * KIB, 12));
}
