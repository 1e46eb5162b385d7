use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::Barrier;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use heapledger_core::conformance::check_task;
use heapledger_core::{Batched, Context, Fixed, Ledger, Plain, Platform, Tracked};
use heapledger_stub::Stub;

#[test]
fn threads_that_share_a_stub_get_errors_that_name_the_refuser() {
    let (ledger, is_done) = (Ledger::<Stub, Fixed<2>>::new(), AtomicBool::new(false));
    thread::scope(|threads| {
        threads.spawn(|| {
            while !is_done.load(Relaxed) {
                if let Ok(limited) = ledger.root().child("limited").limit(0).build() {
                    limited.scope(|| (0..20).for_each(|_| drop(ledger.current())));
                }
                if let Ok(innocent) = ledger.root().child("innocent").build() {
                    (0..20).for_each(|_| innocent.scope(|| ()));
                }
            }
        });
        let charge = || ledger.try_charge(1).map(|tag| ledger.credit(tag, 1));
        let errors = std::iter::repeat_with(charge).filter_map(Result::err).take(20_000);
        let wrong = errors.map(|it| it.to_string()).find(|it| !it.starts_with("root/limited "));
        is_done.store(true, Relaxed);
        assert_eq!(wrong, None);
    });
}

/// A heap that meets another thread twice in each allocation.
struct Slow<'a>(&'a Barrier);

// SAFETY: each block is the system's.
unsafe impl GlobalAlloc for Slow<'_> {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        self.0.wait();
        self.0.wait();
        // SAFETY: the contracts are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_shared_scope_may_end_while_another_thread_allocates_in_it() {
    let (ledger, barrier) = (Ledger::<Stub, Fixed<2>>::new(), Barrier::new(2));
    let (heap, layout) = (Tracked::with(&ledger, Plain(Slow(&barrier))), Layout::new::<[u8; 99]>());
    let brief = ledger.root().child("brief").build().unwrap();
    let (block, innocent) = thread::scope(|threads| {
        let allocator = brief.scope(|| {
            // SAFETY: the size is not 0.
            let allocator = threads.spawn(|| unsafe { heap.alloc(layout) }.expose_provenance());
            barrier.wait();
            allocator
        });
        drop(brief);
        let innocent = ledger.root().child("innocent").build();
        barrier.wait();
        (allocator.join().unwrap(), innocent)
    });
    assert_eq!(innocent.map_or(0, |innocent| innocent.used()), 0);
    assert_eq!((ledger.current(), ledger.root().used()), (ledger.root(), 100));
    // SAFETY: the block is live, and has this layout.
    unsafe { heap.dealloc(ptr::with_exposed_provenance_mut(block), layout) };
    assert_eq!((ledger.root().used(), ledger.impossible_credits()), (0, 0));
}

thread_local!(static CPU: Context = const { Context::new() });
thread_local!(static CARELESS_CPU: Context = const { Context::new() });

/// The porting guide's kernel, with a thread for a CPU.
struct Kernel {
    _identity: u8,
}

static HEAP: Ledger<Kernel, Batched<32, 1, 1>> = Ledger::new();

// SAFETY: a thread-local is exclusive to its thread, and only `HEAP` is given it.
unsafe impl Platform for Kernel {
    const NEW: Self = Self { _identity: 0 };

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        CPU.with(|context| f(ptr::eq(self, HEAP.platform()).then_some(context)))
    }

    fn cpu_id(&self) -> Option<usize> {
        Some(0)
    }
}

#[test]
fn a_second_ledger_of_a_kernel_counts_its_own_charges() {
    static FRAMES: Ledger<Kernel, Batched<32, 1, 1>> = Ledger::new();
    let process = HEAP.root().child("process").limit(1 << 20).build().unwrap();
    let bystander = FRAMES.root().child("bystander").limit(1 << 20).build().unwrap();
    check_task(&process, 1).unwrap();
    process.scope(|| (HEAP.try_charge(64).unwrap(), FRAMES.try_charge(4096).unwrap()));
    let used = [&process, &bystander, &FRAMES.root()].map(|tracker| tracker.used_exact());
    assert_eq!(used, [64, 0, 4096]);
}

#[test]
fn the_conformance_suite_finds_a_port_that_would_serve_two_ledgers() {
    struct Careless;
    // SAFETY: a thread-local is exclusive to its thread, and this test makes only one ledger.
    unsafe impl Platform for Careless {
        const NEW: Self = Self;

        fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
            CARELESS_CPU.with(|context| f(Some(context)))
        }

        fn cpu_id(&self) -> Option<usize> {
            None
        }
    }
    let ledger = Ledger::<Careless, Fixed<2>>::new();
    let violation = check_task(&ledger.root().child("task").build().unwrap(), 1).unwrap_err();
    assert!(violation.to_string().contains("a context serves one ledger"));
}

#[test]
fn a_second_ledger_of_the_process_leaves_the_first_alone() {
    static SECOND: heapledger::Ledger = heapledger::Ledger::new();
    let first = heapledger::root().child("first").build().unwrap();
    let second = SECOND.root().child("second").build().unwrap();
    let _held = first.scope(|| second.scope(|| (vec![0u8; 8192], second.try_charge(64).unwrap())));
    std::hint::black_box(&_held);
    let used = [&first, &second, &SECOND.root()].map(|tracker| tracker.used_exact());
    assert_eq!(used, [8192, 64, 64]);
}
