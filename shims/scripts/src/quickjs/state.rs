//! How a QuickJS runtime is refused memory, made to collect, and interrupted.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};

use heapledger::KIB;
use rquickjs::context::intrinsic::{
    Date, Json, MapSet, Performance, Promise, Proxy, RegExp, TypedArrays, WeakRef,
};
use rquickjs::{Context, Runtime, qjs};

use super::blocks::Blocks;
use crate::Limiter;
use crate::heap::Collector;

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
    pub is_compiling: AtomicBool,
}

/// A context in a new runtime, which takes its blocks from a heap of `limiter`.
pub fn new_context(limiter: &Limiter) -> rquickjs::Result<(Context, Arc<Shared>)> {
    let shared = Arc::new(Shared {
        limiter: limiter.clone(),
        runtime: AtomicPtr::default(),
        allowance: AtomicUsize::new(0),
        is_collector_paused: AtomicBool::new(false),
        is_compiling: AtomicBool::new(false),
    });
    let blocks = Blocks::new(&shared);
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
    /// Answers a request of `size` bytes with the block that `make` gives, or with null.
    #[inline]
    pub fn serve(&self, size: usize, make: impl Fn() -> *mut u8) -> *mut u8 {
        let mut block: *mut u8 = if !self.limiter.is_stopped() {
            make()
        } else if let Some(left) = self.allowance.load(Relaxed).checked_sub(size) {
            self.allowance.store(left, Relaxed);
            heapledger::without_refusals(&make)
        } else {
            ptr::null_mut()
        };
        if block.is_null() && self.is_compiling.load(Relaxed) {
            // The compiler writes out of bounds after a refusal. It does survive running out of stack.
            self.limiter.stop_for_refusal();
            // SAFETY: the runtime is alive and locked, and this only sets a number.
            unsafe { qjs::JS_SetMaxStackSize(self.runtime.load(Relaxed), 1) };
            block = heapledger::without_refusals(&make);
        }
        if block.is_null() {
            self.pause_collector();
        }
        block
    }

    /// Lets a stopped runtime allocate again, as it must while it is dropped.
    pub fn allow_everything(&self) {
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
