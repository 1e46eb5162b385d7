//! Exact figures for one closure or future, for tests of memory use.

use std::hint::black_box;

use crate::Tracker;

/// What a closure or a future allocated. A block counts as its size class, tag included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Measurement {
    /// The most that its blocks came to at one time.
    pub peak: usize,
    /// Those that were still live when it returned, such as its result's.
    pub retained: usize,
    /// How many blocks it allocated, or grew into a larger size class.
    pub allocations: usize,
    /// The bytes of all those blocks, freed or not. A block that grew counts for its growth.
    pub allocated: usize,
}

/// Runs `f` under a new tracker beneath the current one, and returns its result and its figures.
///
/// They are exact whatever other threads do, so tests may run in parallel. Work on other threads
/// counts if it is given the scope, with [`carry`](crate::carry). Work in the scope of a tracker
/// that was made elsewhere does not, and neither does freeing an older block.
///
/// ```
/// use heapledger::{MIB, Tracked};
///
/// #[global_allocator]
/// static HEAP: Tracked = Tracked::system();
///
/// fn main() {
///     let (_kept, cost) = heapledger::measure(|| {
///         let scratch = std::hint::black_box(vec![1u8; 4 * MIB]);
///         scratch[..MIB].to_vec()
///     });
///     assert_eq!((cost.peak, cost.retained, cost.allocations), (5 * MIB, MIB, 2));
/// }
/// ```
///
/// # Panics
/// If the global allocator is not a [`Tracked`](crate::Tracked) with tags, since every figure
/// would be 0 and every test of them would pass. Also if no tracker can be built here.
///
/// ```should_panic
/// heapledger::measure(|| vec![0u8; 100]); // This program has no `Tracked`.
/// ```
#[track_caller]
pub fn measure<R>(f: impl FnOnce() -> R) -> (R, Measurement) {
    let tracker = measuring_tracker();
    let result = tracker.scope(f);
    (result, Measurement::of(&tracker))
}

/// [`measure`] for a future, on any executor. Its polls and its destructors count, on whichever
/// thread they run, and the tasks that run between its polls do not.
///
/// The new tracker is beneath the one that is current at this call. A task that the future spawns
/// counts if it is given the scope, with `current().scoped(task)`.
///
/// # Panics
/// As `measure` does, at this call.
#[track_caller]
pub fn measure_async<F: IntoFuture>(future: F) -> impl Future<Output = (F::Output, Measurement)> {
    let tracker = measuring_tracker();
    let scoped = tracker.scoped(future);
    async move { (scoped.await, Measurement::of(&tracker)) }
}

impl Measurement {
    fn of(tracker: &Tracker) -> Self {
        let (peak, retained) = (tracker.peak(), tracker.used_exact());
        Self {
            peak,
            retained,
            allocations: tracker.allocations(),
            allocated: tracker.allocated_bytes(),
        }
    }
}

#[track_caller]
fn measuring_tracker() -> Tracker {
    let probe = counting_child(&crate::root());
    probe.scope(|| crate::without_refusals(|| drop(black_box(Box::new(0u8)))));
    assert!(
        probe.allocations() > 0,
        "`measure` needs a `heapledger::Tracked` with tags as the #[global_allocator]"
    );
    counting_child(&crate::current())
}

#[track_caller]
fn counting_child(parent: &Tracker) -> Tracker {
    // With nothing deferred, the peak is exact for any number of threads (promise 6).
    match parent.child("measure").cap(0).build() {
        Ok(child) => {
            child.count_allocations();
            child
        }
        Err(error) => panic!("`measure` cannot build its tracker: {error}"),
    }
}
