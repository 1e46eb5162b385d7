//! Thread start and teardown, panics, and fork (promise 7).

#![cfg_attr(not(target_os = "linux"), expect(unused_imports))]

use std::cell::RefCell;
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{panic, thread};

use heapledger::{GIB, KIB, MIB, Tracker};

use crate::tracker;

#[test]
#[cfg_attr(target_os = "wasi", ignore = "needs threads")]
fn a_thread_that_ends_publishes_everything() {
    let query = tracker(GIB);
    let kept = thread::scope(|scope| {
        let work = query.scope(|| heapledger::carry(|| black_box(vec![0u8; 8 * KIB])));
        scope.spawn(work).join().unwrap()
    });
    assert_eq!(query.used(), kept.len());
}

#[test]
#[cfg(target_os = "linux")]
fn destructors_may_allocate_before_and_after_the_batch_is_gone() {
    struct Leaks(Tracker);
    impl Drop for Leaks {
        fn drop(&mut self) {
            self.0.scope(|| black_box(Vec::<u8>::with_capacity(8 * KIB)).leak());
        }
    }
    thread_local!(static LOCAL: RefCell<Option<Leaks>> = const { RefCell::new(None) });
    extern "C" fn drop_leaks(leaks: *mut libc::c_void) {
        // SAFETY: the key's only value is a `Box<Leaks>`.
        drop(unsafe { Box::from_raw(leaks.cast::<Leaks>()) });
    }

    let query = tracker(GIB);
    let (early, late) = (Leaks(query.clone()), Box::new(Leaks(query.clone())));
    let worker = thread::spawn(move || {
        LOCAL.set(Some(early));
        let mut key = 0;
        // SAFETY: the pointers are valid. The key is newer than the ledger's, so it runs later.
        unsafe {
            assert_eq!(libc::pthread_key_create(&mut key, Some(drop_leaks)), 0);
            libc::pthread_setspecific(key, Box::into_raw(late).cast());
        }
    });
    worker.join().unwrap();
    assert_eq!(query.used(), 16 * KIB);
}

#[test]
#[cfg_attr(panic = "abort", ignore = "needs unwinding")]
fn a_panic_leaves_the_scope() {
    let query = tracker(GIB);
    panic::catch_unwind(|| query.scope(|| panic::resume_unwind(Box::new(())))).unwrap_err();
    assert_eq!(heapledger::current(), heapledger::root());
}

#[test]
fn a_tracker_at_its_limit_can_have_children_and_be_printed() {
    let full = tracker(KIB);
    full.set_refuse_from(Some(0));
    let _held = full.try_charge(KIB).unwrap();
    let (child, snapshot) = full.scope(|| (full.child("child").build(), full.snapshot()));
    assert_eq!((child.unwrap().name(), snapshot.used), ("child", KIB));
    assert!(snapshot.to_string().contains("child"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_process_has_exact_limits_though_other_threads_were_busy() {
    let busy = tracker(MIB);
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        for size in [100, 300 * KIB, 900 * KIB] {
            let (busy, stop) = (&busy, &stop);
            scope.spawn(move || {
                while !stop.load(Relaxed) {
                    drop(busy.try_charge(size));
                }
            });
        }
        let statuses: Vec<_> = (0..40).map(|_| in_child(|| fills_exactly(&busy))).collect();
        stop.store(true, Relaxed);
        assert_eq!(statuses, [0; 40]);
    });
}

#[cfg(target_os = "linux")]
fn fills_exactly(tracker: &Tracker) -> bool {
    let rest = tracker.try_charge(MIB - tracker.used_exact());
    rest.is_ok() && tracker.try_charge(1).is_err() && heapledger::root().snapshot().used >= MIB
}

/// The wait status of a child that exits with 0 if `check` holds.
#[cfg(target_os = "linux")]
fn in_child(check: impl FnOnce() -> bool) -> i32 {
    let mut status = -1;
    // SAFETY: the child uses only the allocator and the ledger, which are made for this.
    unsafe {
        match libc::fork() {
            0 => {
                libc::alarm(60);
                libc::_exit(i32::from(!check()))
            }
            child => libc::waitpid(child, &mut status, 0),
        };
    }
    status
}
