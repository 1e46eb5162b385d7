use std::hint::black_box;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Output;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use heapledger::{Error, KIB, MIB, Path, Plain};
use heapledger_core::{Fixed, Ledger, Observer, Sample, Sampler};
use heapledger_stub::{Interrupts, Stub};

use crate::{HEAP, in_child};

static IS_ARMED: AtomicBool = AtomicBool::new(false);

fn panic_if_armed() {
    assert!(!IS_ARMED.swap(false, SeqCst), "the planted bug");
}

/// Returns only if the planted panic was not reached, or unwound out of the allocator.
fn arm_and(use_allocator: impl FnOnce()) {
    IS_ARMED.store(true, SeqCst);
    _ = catch_unwind(AssertUnwindSafe(use_allocator));
}

fn assert_aborted(child: Output) {
    let said = String::from_utf8_lossy(&child.stderr);
    assert!(said.contains("the planted bug") && said.contains("cannot unwind"), "{said}");
    assert!(!child.status.success());
}

fn assert_passed(child: Output) {
    assert!(child.status.success(), "{}", String::from_utf8_lossy(&child.stderr));
}

#[derive(PartialEq)]
enum PanicsIn {
    Allocated,
    Freed,
    PeakStepped,
}

impl Observer for PanicsIn {
    fn allocated(&self, _: &Sample) {
        (*self == Self::Allocated).then(panic_if_armed);
    }

    fn freed(&self, _: usize) {
        (*self == Self::Freed).then(panic_if_armed);
    }

    fn peak_stepped(&self, _: &Path, _: usize) {
        (*self == Self::PeakStepped).then(panic_if_armed);
    }
}

fn grow_under(observer: &'static PanicsIn) {
    let sampler = Sampler { interval: 1, sizes: 0..=usize::MAX, peak_step: MIB, observer };
    heapledger::ledger().set_sampler(Some(Box::leak(Box::new(sampler))));
    let tracker = heapledger::root().child("observed").build().unwrap();
    let mut bytes =
        allocator_api2::vec::Vec::<u8, _>::with_capacity_in(64, HEAP.allocator(&tracker));
    arm_and(|| bytes.reserve(64 * MIB));
}

#[test]
fn an_observer_that_panics_after_a_resize_aborts() {
    assert_aborted(in_child(|| grow_under(&PanicsIn::Allocated)));
}

#[test]
fn an_observer_that_panics_before_a_resize_aborts() {
    assert_aborted(in_child(|| grow_under(&PanicsIn::Freed)));
}

#[test]
fn an_observer_that_panics_at_a_peak_aborts() {
    assert_aborted(in_child(|| grow_under(&PanicsIn::PeakStepped)));
}

#[test]
fn an_interrupt_level_that_panics_aborts() {
    struct Buggy;
    impl Interrupts for Buggy {
        fn level() -> u8 {
            panic_if_armed();
            0
        }
    }
    assert_aborted(in_child(|| {
        let ledger = Ledger::<Stub<Buggy>, Fixed<2>>::new();
        let heap = heapledger_core::Tracked::with(&ledger, Plain(std::alloc::System));
        let allocator = heap.strict_allocator(&ledger.root());
        arm_and(|| _ = allocator_api2::vec::Vec::<u8, _>::with_capacity_in(64, allocator));
    }));
}

#[test]
fn a_panic_inside_refusable_unwinds() {
    let full = heapledger::root().child("full").limit(0).build().unwrap();
    let bug = || heapledger::ledger().refusable::<(), ()>(0, || panic!("bug {}", black_box(7)));
    let payload = catch_unwind(|| full.scope(bug)).unwrap_err();
    assert_eq!(payload.downcast_ref::<String>().unwrap(), "bug 7");

    let refusal = full.scope(|| heapledger::try_reserve(&mut Vec::<u8>::new(), KIB));
    assert!(matches!(refusal, Err(Error::Refused { .. })));
}

#[test]
fn a_destructor_may_allocate_while_a_panic_leaves_refusable() {
    struct Allocates;
    impl Drop for Allocates {
        fn drop(&mut self) {
            black_box(vec![0u8; MIB]);
        }
    }
    let full = heapledger::root().child("full").limit(0).build().unwrap();
    let bug = || -> Result<(), ()> {
        let _allocates = Allocates;
        std::panic::resume_unwind(Box::new(()))
    };
    assert!(catch_unwind(|| full.scope(|| heapledger::ledger().refusable(MIB, bug))).is_err());
    assert_eq!(full.used_exact(), 0);
}

/// Panics in a request, and checks that its tenant is left with next to nothing.
fn panic_in_a_request(limit: usize) {
    let tenant = heapledger::root().child("tenant").limit(limit).build().unwrap();
    let request = tenant.child("request").query().build().unwrap();
    let before = heapledger::root().used_exact();
    request.scope(|| {
        drop(black_box(vec![vec![0u8; 100]; 1000]));
        assert!(catch_unwind(|| panic!("a bug in a handler")).is_err());
    });
    request.finish();

    assert!(heapledger::root().used_exact() > before + MIB, "no symbols were read");
    assert!(tenant.used_exact() < 16 * KIB, "the tenant holds {}", tenant.used_exact());
    tenant.child("next").query().build().unwrap().checkpoint().unwrap();
}

#[test]
fn the_symbols_of_a_backtrace_are_the_roots() {
    assert_passed(in_child(|| panic_in_a_request(MIB)));
}

#[test]
fn so_are_those_that_a_panic_hook_reads() {
    assert_passed(in_child(|| {
        std::panic::set_hook(Box::new(|panic| {
            eprintln!("{panic}\n{}", std::backtrace::Backtrace::force_capture());
        }));
        panic_in_a_request(256 * MIB);
    }));
}
