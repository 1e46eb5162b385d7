//! What a server needs around a request: its end, its tasks' end, and whose limit it was.

use std::hint::black_box;
use std::io::{self, ErrorKind};
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use heapledger::{Cause, Error, KIB, MIB, pressure, root};
use tokio::runtime::Builder;

use crate::machine::{holding, with_machine};
use crate::monitor::alone;

fn poll_once<F: Future>(future: F) -> Poll<F::Output> {
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn the_strict_run_fails_for_a_spike_that_run_lets_pass() {
    let _alone = alone();
    let request = root().child("request").limit(MIB).build().unwrap();
    let spike = |bytes| async move { black_box(vec![1u8; bytes]).len() };
    assert_eq!(poll_once(request.run(spike(4 * MIB))), Poll::Ready(Ok(4 * MIB)));
    assert_eq!(poll_once(request.run_strict(spike(KIB))), Poll::Ready(Ok(KIB)));
    let strict = poll_once(request.run_strict(spike(2 * MIB)));
    assert!(matches!(strict, Poll::Ready(Err(Error::OverLimit { limit: MIB, .. }))));
}

#[test]
fn requests_that_end_in_one_poll_and_cache_their_results_fill_their_tenant_and_no_more() {
    let _alone = alone();
    let tenant = root().child("tenant").limit(32 * MIB).build().unwrap();
    let request = || poll_once(tenant.child("q").build().unwrap().run(async { vec![1u8; MIB] }));
    let results: Vec<_> = (0..300).map(|_| request()).collect();
    assert_eq!(tenant.peak(), 33 * MIB);
    assert!(matches!(results[299], Poll::Ready(Err(Error::OverLimit { limit_depth: 1, .. }))));
    drop(results);
    assert!(matches!(request(), Poll::Ready(Ok(_))));
}

#[test]
fn finishing_a_request_ends_its_other_tasks_and_is_no_cancellation() {
    let _alone = alone();
    let request = root().child("request").build().unwrap();
    let runtime = Builder::new_current_thread().build().unwrap();
    let task = runtime.spawn(request.run(std::future::pending::<()>()));
    let watcher = runtime.spawn(request.child("part").build().unwrap().cancelled());
    runtime.block_on(tokio::task::yield_now());
    assert!(!task.is_finished() && !watcher.is_finished());
    request.finish();
    let error = runtime.block_on(task).unwrap().unwrap_err();
    assert!(matches!(error, Error::Cancelled { cause: Cause::Finished, limit_depth: None, .. }));
    assert_eq!(runtime.block_on(watcher).unwrap(), error);
    assert_eq!(request.totals().cancellations, 0);
}

#[test]
fn an_error_tells_whose_limit_it_was_and_converts_to_an_io_error() {
    let _alone = alone();
    let tenant = root().child("tenant").limit(100).build().unwrap();
    let request = tenant.child("request").limit(60).build().unwrap();
    let _other = tenant.charge(50).unwrap();
    let forced = |bytes| request.charge(bytes).and_then(|_held| request.checkpoint());
    let errors = [
        (request.try_charge(61).unwrap_err(), 2, ErrorKind::OutOfMemory),
        (request.try_charge(51).unwrap_err(), 1, ErrorKind::OutOfMemory),
        (forced(61).unwrap_err(), 2, ErrorKind::OutOfMemory),
        (forced(51).unwrap_err(), 1, ErrorKind::OutOfMemory),
        (
            pressure::charge_blocking(&request, 51, Duration::ZERO).unwrap_err(),
            1,
            ErrorKind::TimedOut,
        ),
    ];
    for (error, depth, kind) in errors {
        assert_eq!(error.limit_depth(), Some(depth), "{error}");
        let converted = io::Error::from(error.clone());
        assert_eq!((converted.kind(), converted.downcast().ok()), (kind, Some(error)));
    }
    request.cancel();
    // `Interrupted` would have `read_to_end` and its like try again for ever.
    assert_eq!(io::Error::from(request.checkpoint().unwrap_err()).kind(), ErrorKind::Other);
}

#[test]
fn the_settings_of_the_victim_rule_can_change_later() {
    with_machine(1000, |machine| {
        let work =
            [400, 300, 200, 150].map(|bytes| holding(machine.root.child("q").query(), bytes));
        work[0].tracker().set_protected(true);
        work[1].tracker().set_guarantee(300);
        work[3].tracker().set_soft_limit(Some(100));
        machine.pass(0);
        let cancelled = work.each_ref().map(|held| held.tracker().is_cancelled());
        assert_eq!(cancelled, [false, false, true, true]);
        assert!(work[3].tracker().checkpoint().unwrap_err().to_string().contains("soft limit"));
    });
}
