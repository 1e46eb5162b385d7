//! Waiting for a block of a pool.

use std::alloc::System;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Wake, Waker};

use heapledger::collections::{Block, BlockPool, Untracked};

type Pool = BlockPool<Untracked<System>>;
type Taken<'p> = Block<'p, Untracked<System>>;

#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

struct Producer<'p> {
    take: Pin<Box<dyn Future<Output = Taken<'p>> + Send + 'p>>,
    wakes: Arc<Wakes>,
}

impl<'p> Producer<'p> {
    fn waiting_on(pool: &'p Pool) -> Self {
        let mut producer = Self { take: Box::pin(pool.take()), wakes: Arc::default() };
        assert!(producer.poll().is_pending());
        producer
    }

    /// Polls with a new waker, so that a stale one is noticed.
    fn poll(&mut self) -> Poll<Taken<'p>> {
        self.wakes = Arc::default();
        self.take.as_mut().poll(&mut Context::from_waker(&Waker::from(self.wakes.clone())))
    }

    fn wakes(&self) -> usize {
        self.wakes.0.load(Relaxed)
    }
}

#[test]
fn a_returned_block_wakes_the_oldest_waiter_and_one_that_gives_up_passes_it_on() {
    let pool = Pool::try_new_in(1, 8, Untracked(System)).unwrap();
    let block = pool.try_take();
    let [mut first, second, mut third, fourth] = [(); 4].map(|()| Producer::waiting_on(&pool));
    assert!(first.poll().is_pending());
    drop(second);

    drop(block);
    assert_eq!([&first, &third, &fourth].map(Producer::wakes), [1, 0, 0]);
    drop(first);
    assert_eq!([&third, &fourth].map(Producer::wakes), [1, 0]);
    let block = third.poll();
    assert!(block.is_ready() && fourth.wakes() == 0);
    drop(block);
    assert_eq!(fourth.wakes(), 1);
}

#[test]
fn a_waiter_that_is_overtaken_waits_again() {
    let pool = Pool::try_new_in(1, 8, Untracked(System)).unwrap();
    let block = pool.try_take();
    let mut producer = Producer::waiting_on(&pool);
    drop(block);
    let block = pool.try_take();
    assert!(producer.poll().is_pending());
    drop(block);
    assert!(producer.wakes() == 1 && producer.poll().is_ready());
}

#[test]
fn many_producers_share_few_blocks() {
    let pool = Pool::try_new_in(2, 100, Untracked(System)).unwrap();
    let (sender, filled) = std::sync::mpsc::channel();
    let mut received = [0; 5];
    std::thread::scope(|scope| {
        for (id, sender) in (0..).zip(vec![sender; 5]) {
            let pool = &pool;
            let produce = async move {
                for _ in 0..1000 {
                    let mut block = pool.take().await;
                    block.fill(id);
                    sender.send(block).unwrap();
                }
            };
            let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
            scope.spawn(move || runtime.block_on(produce));
        }
        for block in filled {
            assert_eq!(block[..], [block[0]; 100]);
            received[usize::from(block[0])] += 1;
        }
    });
    assert_eq!((received, pool.available()), ([1000; 5], 2));
}
