//! The shims pass the conformance suite, and broken ports fail it.

use std::alloc::{GlobalAlloc, Layout, System};
use std::thread;

use heapledger_core::conformance::{Violation, check_backend, check_handler, check_task};
use heapledger_core::{Backend, Context, Fixed, Ledger, Plain, Platform, Storage, Tracker};
use heapledger_stub::Stub;
use heapledger_tests::sim::{SimLedger, Thread};

fn from_four_threads<P: Platform, S: Storage>(
    trackers: [Tracker<'_, P, S>; 4],
) -> Result<(), Violation> {
    thread::scope(|scope| {
        let threads = trackers.map(|tracker| scope.spawn(move || check_task(&tracker, 300)));
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

fn broken_rule(outcome: Result<(), Violation>) -> String {
    outcome.unwrap_err().to_string().replace("the port breaks this rule: ", "")
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn jemalloc_conforms() {
    use heapledger::{Jemalloc, Prefault};
    check_backend(&Jemalloc, 1 << 18).unwrap();
    check_backend(&Prefault(Jemalloc), 1 << 12).unwrap();
}

#[test]
#[cfg_attr(target_os = "wasi", ignore = "needs threads")]
fn the_process_conforms() {
    from_four_threads([(); 4].map(|()| heapledger::root().child("task").build().unwrap())).unwrap();
}

#[test]
fn the_stub_conforms() {
    let ledger = Ledger::<Stub, Fixed<2>>::new();
    check_backend(&Plain(System), 1 << 12).unwrap();
    check_task(&ledger.root().child("task").build().unwrap(), 100).unwrap();
}

#[test]
fn a_handler_must_be_told_from_a_task() {
    let ledger: Box<SimLedger> = Box::default();
    let (thread, task) = (Thread::on(&ledger, 0), ledger.root().child("task").build().unwrap());
    thread.run(|| task.scope(|| thread.interrupt(|| check_handler(&ledger)))).unwrap();
    let as_task = thread.run(|| check_handler(&ledger));
    assert_eq!(broken_rule(as_task), "the interrupt level is not 0 in a handler");
    let as_handler = thread.interrupt(|| check_task(&task, 1));
    assert_eq!(broken_rule(as_handler), "the interrupt level is 0 in a task");
    assert_eq!(broken_rule(check_task(&task, 1)), "there is a context after early boot");
}

/// Forgets the context after each call.
struct Forgetful;

// SAFETY: each context is exclusive. It is only not the same one twice.
unsafe impl Platform for Forgetful {
    const NEW: Self = Self;

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        f(Some(&Context::new()))
    }

    fn cpu_id(&self) -> Option<usize> {
        None
    }
}

/// Does not mask interrupts: one arrives whenever it waits.
struct Unmasked(Context);

static UNMASKED: Ledger<Unmasked, Fixed<2>> = Ledger::new();

thread_local! {
    static LEVEL: std::cell::Cell<u8> = const { std::cell::Cell::new(0) };
}

// SAFETY: one thread uses it, and is interrupted only where the suite holds no lock.
unsafe impl Platform for Unmasked {
    const NEW: Self = Self(Context::new());

    fn with_context<R>(&self, f: impl FnOnce(Option<&Context>) -> R) -> R {
        f(Some(&self.0))
    }

    fn cpu_id(&self) -> Option<usize> {
        None
    }

    fn interrupt_level(&self) -> u8 {
        LEVEL.get()
    }

    fn relax(_: u32) {
        if LEVEL.replace(1) == 0 {
            check_handler(&UNMASKED).unwrap();
            LEVEL.set(0);
        }
    }
}

#[test]
fn broken_platforms_fail() {
    let forgetful = Ledger::<Forgetful, Fixed<2>>::new();
    let outcome = check_task(&forgetful.root().child("task").build().unwrap(), 1);
    assert_eq!(broken_rule(outcome), "a nested `with_context` gives the same context");
    let outcome = check_task(&UNMASKED.root().child("task").build().unwrap(), 1);
    assert_eq!(broken_rule(outcome), "nothing else uses a context meanwhile");
}

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    ClassTooSmall,
    ClassOfClassGrows,
    DoesNotZero,
    ResizeLosesContents,
}

// SAFETY: the blocks are `System`'s. Each flaw is found before it can do harm.
unsafe impl Backend for Flaw {
    fn usable_size(&self, layout: Layout) -> Option<usize> {
        Some(match self {
            Self::ClassTooSmall => layout.size().min(100),
            Self::ClassOfClassGrows => layout.size() + 8,
            _ => layout.size(),
        })
    }

    unsafe fn allocate(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0.
        unsafe { System.alloc(layout) }
    }

    unsafe fn allocate_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the size is not 0, and the block has that size.
        unsafe {
            let block = System.alloc(layout);
            block.write_bytes((*self == Self::DoesNotZero).into(), layout.size());
            block
        }
    }

    unsafe fn free(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the contracts are the same.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn resize(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the contracts are the same, and a block has at least one byte.
        unsafe {
            let block = System.realloc(block, layout, new_size);
            block.write_bytes(0, (*self == Self::ResizeLosesContents).into());
            block
        }
    }
}

#[test]
fn broken_backends_fail() {
    for (flaw, rule) in [
        (Flaw::ClassTooSmall, "a size class is at least the size"),
        (Flaw::ClassOfClassGrows, "a size class is its own size class"),
        (Flaw::DoesNotZero, "a zeroed block is zero up to its class"),
        (Flaw::ResizeLosesContents, "a resize keeps the contents"),
    ] {
        assert_eq!(broken_rule(check_backend(&flaw, 256)), rule);
    }
}
