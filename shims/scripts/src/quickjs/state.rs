//! The allocator and the interrupt handler of a QuickJS runtime.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use heapledger::KIB;
use rquickjs::allocator::Allocator;
use rquickjs::context::intrinsic::{
    Date, Json, MapSet, Performance, Promise, Proxy, RegExp, TypedArrays, WeakRef,
};
use rquickjs::{Context, Ctx, Runtime, qjs};

use crate::Limiter;
use crate::heap::{Collector, Heap, PREFIX};

/// More than the exception of an interrupt takes.
const INTERRUPT: usize = 32 * KIB;
/// QuickJS's `JS_INTERRUPT_COUNTER_INIT`. The count can only be run down, and not set.
const POLL_INTERVAL: usize = 10_000;

/// The standard objects, without the [compiler](super::compiler).
type AllButEval = (Date, RegExp, Json, Proxy, MapSet, TypedArrays, Promise, WeakRef, Performance);

/// What the allocator and the interrupt handler share. It is used only while the runtime is
/// alive and locked, and that lock orders every access.
pub struct Shared {
    pub limiter: Limiter,
    /// Null while the runtime is being made.
    runtime: AtomicPtr<qjs::JSRuntime>,
    /// The bytes that a stopped runtime may still allocate, whatever its limits are.
    allowance: AtomicUsize,
    is_collector_paused: AtomicBool,
    was_refused: AtomicBool,
    pub is_compiling: AtomicBool,
    /// Whether a call of `QuickJs::eval` is under way.
    pub is_evaluating: AtomicBool,
}

/// Runs `f` with `flag` set, and tells `f` whether the flag was set already.
pub fn while_set<T>(flag: &AtomicBool, f: impl FnOnce(bool) -> T) -> T {
    struct Restore<'a>(&'a AtomicBool, bool);
    impl Drop for Restore<'_> {
        fn drop(&mut self) {
            self.0.store(self.1, Relaxed);
        }
    }
    let restore = Restore(flag, flag.swap(true, Relaxed));
    f(restore.1)
}

/// A context in a new runtime, which takes its blocks from a heap of `limiter`.
pub fn new_context(limiter: &Limiter) -> rquickjs::Result<(Context, Arc<Shared>)> {
    let shared = Arc::new(Shared {
        limiter: limiter.clone(),
        runtime: AtomicPtr::default(),
        allowance: AtomicUsize::new(0),
        is_collector_paused: AtomicBool::new(false),
        was_refused: AtomicBool::new(false),
        is_compiling: AtomicBool::new(false),
        is_evaluating: AtomicBool::new(false),
    });
    let blocks = Blocks { heap: Heap::new(limiter), shared: shared.clone() };
    let context = Context::custom::<AllButEval>(&Runtime::new_with_alloc(blocks)?)?;
    // SAFETY: the context is running. rquickjs has no name for `atob` and `btoa`.
    context.with(|ctx| unsafe { qjs::JS_AddIntrinsicAToB(ctx.as_raw().as_ptr()) });
    let runtime: *mut qjs::JSRuntime = context.get_runtime_ptr();
    shared.runtime.store(runtime, Relaxed);
    let data: *mut c_void = Arc::as_ptr(&shared).cast_mut().cast();
    // SAFETY: no other thread has the runtime yet, and its allocator keeps `shared` alive.
    unsafe { qjs::JS_SetInterruptHandler(runtime, Some(must_stop), data) };
    Ok((context, shared))
}

/// The interrupt handler. QuickJS calls it once in [`POLL_INTERVAL`] calls and jumps.
///
/// `catch` does not see an interrupt, but parts of the library swallow any error, and a loop can have
/// each interrupt land in one. So once a script is stopped, its every call and jump is interrupted.
unsafe extern "C" fn must_stop(context: *mut qjs::JSContext, shared: *mut c_void) -> c_int {
    // SAFETY: `new_context` gave a pointer to a `Shared` that outlives the runtime.
    let shared: &Shared = unsafe { &*shared.cast() };
    if !shared.limiter.is_stopped() {
        shared.resume_collector();
        return 0;
    }
    // Without memory for the exception, QuickJS throws `null`, which `catch` does see.
    shared.allowance.store(INTERRUPT, Relaxed);
    // SAFETY: the context is running. `Function.prototype` does nothing, so with the check of the
    // stack off, a call of it cannot fail.
    unsafe {
        let runtime: *mut qjs::JSRuntime = qjs::JS_GetRuntime(context);
        let nothing: qjs::JSValue = qjs::JS_GetFunctionProto(context);
        qjs::JS_SetInterruptHandler(runtime, None, ptr::null_mut());
        qjs::JS_SetMaxStackSize(runtime, 0);
        for _ in 1..POLL_INTERVAL {
            qjs::JS_Call(context, nothing, qjs::JS_UNDEFINED, 0, ptr::null_mut());
        }
        qjs::JS_SetMaxStackSize(runtime, 1);
        qjs::JS_SetInterruptHandler(
            runtime,
            Some(must_stop),
            ptr::from_ref(shared).cast_mut().cast(),
        );
        qjs::JS_FreeValue(context, nothing);
    }
    1
}

/// QuickJS frees most garbage at once, by counting references. Only cycles need its collector.
impl Collector for Shared {
    const EIGHTHS: usize = 4;

    /// QuickJS cannot collect inside its allocator, where objects may be half updated.
    fn collect_now(&self) {}

    fn collect_soon(&self) {
        if !self.is_collector_paused.load(Relaxed) {
            self.collect_above(0);
        }
    }
}

impl Shared {
    /// Whether QuickJS has ever been answered with null.
    pub fn was_refused(&self) -> bool {
        self.was_refused.load(Relaxed)
    }

    /// Stops the runtime, and fails each of its pending jobs at that job's first call.
    pub fn fail_jobs(&self, ctx: &Ctx) {
        self.limiter.stop_for_drop();
        let (context, runtime) = (ctx.as_raw().as_ptr(), self.runtime.load(Relaxed));
        // SAFETY: the runtime is alive and locked, and `self` is what its interrupt handler is given.
        unsafe {
            must_stop(context, ptr::from_ref(self).cast_mut().cast());
            while qjs::JS_ExecutePendingJob(runtime, &mut ptr::null_mut()) != 0 {}
        }
        self.allowance.store(usize::MAX, Relaxed);
    }

    /// Has QuickJS collect when it next makes an object, if it then holds more than `bytes`.
    fn collect_above(&self, bytes: qjs::size_t) {
        let runtime: *mut qjs::JSRuntime = self.runtime.load(Relaxed);
        if !runtime.is_null() {
            // SAFETY: the runtime is alive and locked, and this only sets a number.
            unsafe { qjs::JS_SetGCThreshold(runtime, bytes) };
        }
    }

    /// QuickJS makes the exception for a refusal at once, while objects may be half updated. If making
    /// it started a collection, that would corrupt the heap.
    fn pause_collector(&self) {
        self.is_collector_paused.store(true, Relaxed);
        self.collect_above(qjs::size_t::MAX);
    }

    /// Ends the pause that followed a refusal. Call this only outside the allocator.
    pub fn resume_collector(&self) {
        if self.is_collector_paused.swap(false, Relaxed) {
            self.collect_above(0);
        }
    }
}

/// The runtime's allocator. QuickJS does not say how large a block is, so its prefix does.
struct Blocks {
    heap: Heap,
    shared: Arc<Shared>,
}

impl Blocks {
    /// Calls `make` for a block of `size` bytes, and notes that size in its prefix.
    #[inline]
    fn sized(&self, size: usize, make: impl Fn(&Heap, &Shared) -> *mut u8) -> *mut u8 {
        let Self { heap, shared } = self;
        let mut block: *mut u8 = if !heap.limiter.is_stopped() {
            make(heap, shared)
        } else if let Some(left) = shared.allowance.load(Relaxed).checked_sub(size) {
            shared.allowance.store(left, Relaxed);
            heapledger::without_refusals(|| make(heap, shared))
        } else {
            ptr::null_mut()
        };
        if block.is_null() && shared.is_compiling.load(Relaxed) {
            // The compiler writes out of bounds after a refusal. It does survive running out of stack.
            heap.limiter.stop_for_refusal();
            // SAFETY: the runtime is alive and locked, and this only sets a number.
            unsafe { qjs::JS_SetMaxStackSize(shared.runtime.load(Relaxed), 1) };
            block = heapledger::without_refusals(|| make(heap, shared));
        }
        if block.is_null() {
            shared.was_refused.store(true, Relaxed);
            shared.pause_collector();
        } else {
            // SAFETY: each block of the heap has a prefix that is aligned for this.
            unsafe { block.sub(PREFIX).cast::<usize>().write(size) };
        }
        block
    }
}

// SAFETY: the heap's blocks are as large as was asked, are aligned for a `usize`, and are always
// given back with the size in their prefix.
unsafe impl Allocator for Blocks {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        self.sized(size, |heap, shared| heap.allocate(size, false, shared))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        let size: usize = count.saturating_mul(size);
        self.sized(size, |heap, shared| heap.allocate(size, true, shared))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller gives a live block of this allocator.
        unsafe { self.heap.free(block, Self::usable_size(block)) };
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        // SAFETY: the caller gives a live block of this allocator.
        self.sized(size, |heap, shared| unsafe {
            heap.resize(block, (Self::usable_size(block), size), shared)
        })
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller gives a live block of this allocator, whose prefix `sized` wrote.
        unsafe { block.sub(PREFIX).cast::<usize>().read() }
    }
}
