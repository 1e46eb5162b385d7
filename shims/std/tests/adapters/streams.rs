use std::hint::black_box;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use futures_core::Stream;
use heapledger::{Error, MIB, Tracker, stream};

use crate::tracker;

/// Gives what its closure does, and must be dropped in the scope of its tracker.
struct Source<F>(F, Tracker);

impl<T, F: FnMut() -> Poll<Option<T>> + Unpin> Stream for Source<F> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<Option<T>> {
        (self.0)()
    }
}

impl<F> Drop for Source<F> {
    fn drop(&mut self) {
        assert_eq!(heapledger::current(), self.1);
    }
}

fn next<S: Stream>(stream: &mut Pin<&mut S>) -> Poll<Option<S::Item>> {
    stream.as_mut().poll_next(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn items_are_the_trackers_and_a_limit_does_not_stop_a_scoped_stream() {
    let query = tracker();
    query.set_limit(Some(MIB));
    let source = Source(|| Poll::Ready(Some(black_box(vec![1u8; MIB]))), query.clone());
    let mut items = pin!(stream::scoped(&query, source));
    let held = [(); 3].map(|()| next(&mut items));
    assert!(held.iter().all(|item| matches!(item, Poll::Ready(Some(_)))));
    assert_eq!((query.used_exact() / MIB, heapledger::current()), (3, heapledger::root()));
}

#[test]
fn a_stream_that_passes_its_limit_is_dropped_and_ends_with_the_error() {
    for answer in [Poll::Ready(Some(())), Poll::Pending] {
        let (query, mut hoard) = (tracker(), Vec::new());
        query.set_limit(Some(5 * MIB / 2));
        let grow = move || {
            hoard.push(black_box(vec![1u8; MIB]));
            answer
        };
        let mut items = pin!(stream::run(&query, Source(grow, query.clone())));
        for _ in 0..if answer.is_ready() { 3 } else { 2 } {
            assert_eq!(next(&mut items), answer.map(|item| item.map(Ok)));
        }
        assert!(matches!(next(&mut items), Poll::Ready(Some(Err(Error::OverLimit { .. })))));
        assert_eq!((next(&mut items), query.used_exact()), (Poll::Ready(None), 0));
    }
}

#[test]
fn cancelling_wakes_a_stream_that_waits() {
    struct Woken(AtomicBool);
    impl Wake for Woken {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }
    let (query, woken) = (tracker(), Arc::new(Woken(AtomicBool::new(false))));
    let mut items =
        pin!(stream::run(&query, Source(|| Poll::<Option<()>>::Pending, query.clone())));
    assert!(items.as_mut().poll_next(&mut Context::from_waker(&woken.clone().into())).is_pending());
    query.cancel();
    assert!(woken.0.load(SeqCst));
    assert!(matches!(next(&mut items), Poll::Ready(Some(Err(Error::Cancelled { .. })))));
}
