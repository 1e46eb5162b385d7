//! The tasks. Each runs in its tracker's scope, and one of them leaks.

use alloc::boxed::Box;
use alloc::collections::LinkedList;
use alloc::vec::Vec;
use core::hint::{black_box, spin_loop};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use embassy_futures::yield_now;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use heapledger_core::Error;

use crate::{LEDGER, TAG, Tracker, tick};

type Sample = [u8; 64];
pub const SENSOR_PEAK: usize = 2 * (size_of::<Sample>() + TAG);

type Packet = [u8; 100];
const PACKET_NODE: usize = size_of::<Packet>() + 2 * size_of::<usize>() + TAG;
const LEAKY_STARTS: usize = 3;
pub const RADIO_BUDGET: usize = 512;
/// It is stopped in the poll that passes the budget.
pub const RADIO_PEAK: usize = (RADIO_BUDGET / PACKET_NODE + 1) * PACKET_NODE;

pub const PARSER_BUDGET: usize = 128;

pub static FINISHED: Channel<CriticalSectionRawMutex, (), 4> = Channel::new();
static RADIO_IS_DONE: AtomicBool = AtomicBool::new(false);

/// Runs `work` to its end. Whenever it outgrows its budget, it is dropped and started again.
async fn supervise(tracker: &Tracker, mut work: impl AsyncFnMut()) -> usize {
    let mut restarts = 0;
    while let Err(Error::OverLimit { .. }) = tracker.run(work()).await {
        assert_eq!(tracker.used(), 0, "dropping the work frees what it held");
        restarts += 1;
    }
    restarts
}

/// Holds a block across polls, and is interrupted in the allocator while the radio restarts.
#[embassy_executor::task]
pub async fn sensor(tracker: Tracker) {
    let restarts = supervise(&tracker, async || {
        let sample = || black_box(Box::new([0u8; size_of::<Sample>()]));
        let _calibration = sample();
        while !RADIO_IS_DONE.load(Relaxed) {
            tick::repeat_until_interrupted(|| drop(sample()));
            yield_now().await;
        }
    });
    assert_eq!(restarts.await, 0);
    FINISHED.send(()).await;
}

/// Keeps every packet on its first starts, and sends them on the last.
#[embassy_executor::task]
pub async fn radio(tracker: Tracker) {
    let mut starts = 0;
    let restarts = supervise(&tracker, async || {
        starts += 1;
        let mut unsent: LinkedList<Packet> = LinkedList::new();
        for _ in 0..20 {
            black_box(&mut unsent).push_back([0; size_of::<Packet>()]);
            yield_now().await;
            if starts > LEAKY_STARTS {
                unsent.pop_front();
            }
        }
    });
    assert_eq!(restarts.await, LEAKY_STARTS);
    RADIO_IS_DONE.store(true, Relaxed);
    FINISHED.send(()).await;
}

/// Asks first, so it is refused and not restarted. The handler interrupts each request.
#[embassy_executor::task]
pub async fn parser(tracker: Tracker) {
    let restarts = supervise(&tracker, async || {
        let mut line: Vec<u8> = Vec::new();
        let mut reserve = |bytes| {
            LEDGER.refusable(0, || {
                tick::repeat_until_interrupted(spin_loop);
                black_box(&mut line).try_reserve_exact(bytes)
            })
        };
        let refusal = reserve(PARSER_BUDGET).unwrap_err();
        let Error::Refused { tracker, requested, .. } = refusal else { panic!("{refusal}") };
        assert_eq!((tracker.as_str(), requested), ("root/parser", PARSER_BUDGET + TAG));
        reserve(PARSER_BUDGET - TAG).unwrap();
        yield_now().await;
    });
    assert_eq!(restarts.await, 0);
    FINISHED.send(()).await;
}

/// Frees the handler's blocks, which credits the root and not this task (promise 2).
#[embassy_executor::task]
pub async fn logger(tracker: Tracker) {
    let restarts = supervise(&tracker, async || {
        for _ in 0..20 {
            drop(tick::EVENTS.receive().await);
        }
    });
    assert_eq!(restarts.await, 0);
    FINISHED.send(()).await;
}
