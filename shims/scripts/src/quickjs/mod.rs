//! JavaScript, through rquickjs.

mod state;

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use heapledger::{KIB, Tracker};
use rquickjs::{Context, Ctx, FromJs, Function, Runtime, Value, qjs};

use self::state::Shared;
use crate::{Error, Limiter};

/// More than a new runtime and its context take.
const START: usize = 320 * KIB;

/// A QuickJS runtime with one context, whose memory is charged to a tracker.
///
/// ```
/// use heapledger_scripts::QuickJs;
///
/// let tenant = heapledger::root().child("acme").limit(16 * heapledger::MIB).build()?;
/// let js = QuickJs::new(&tenant)?;
/// let outcome = js.run(|ctx| js.eval::<()>(&ctx, "new ArrayBuffer(1e9)"));
/// assert_eq!(outcome.unwrap_err().limit_depth(), Some(tenant.depth()));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct QuickJs {
    context: Context,
    shared: Arc<Shared>,
}

impl QuickJs {
    /// A runtime with JavaScript's standard objects. `eval` and `new Function` throw an `EvalError`.
    ///
    /// # Errors
    /// [`Error::Stopped`] if `tracker` is cancelled or has no room for a runtime.
    pub fn new(tracker: &Tracker) -> Result<Self, Error<rquickjs::Error>> {
        let limiter = Limiter::new(tracker);
        limiter.start(START, || {
            let (context, shared) = state::new_context(&limiter)?;
            context.with(|ctx| ctx.eval::<(), _>(include_str!("prelude.js")))?;
            Ok(Self { context, shared })
        })
    }

    /// The runtime, for its settings. Do not replace its interrupt handler: to end a script early,
    /// cancel the tracker.
    pub fn runtime(&self) -> &Runtime {
        self.context.runtime()
    }

    /// Calls `script` with the context, in the tracker's scope.
    ///
    /// # Errors
    /// As for [`Limiter::run`].
    pub fn run<T, E>(&self, script: impl FnOnce(Ctx) -> Result<T, E>) -> Result<T, Error<E>> {
        let script = |ctx: Ctx| {
            self.shared.resume_collector();
            script(ctx)
        };
        // QuickJS calls the interrupt handler by itself.
        self.shared.limiter.run(|| (), || self.context.with(script))
    }

    /// Evaluates `source` as a global script in strict mode. Use it inside [`run`](Self::run), in
    /// place of `Ctx::eval`, which would not [guard the compiler](Self::compile).
    ///
    /// # Errors
    /// Those of `Ctx::eval`.
    pub fn eval<'js, T: FromJs<'js>>(&self, ctx: &Ctx<'js>, source: &str) -> rquickjs::Result<T> {
        const FLAGS: u32 =
            qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_STRICT | qjs::JS_EVAL_FLAG_COMPILE_ONLY;
        let mut terminated: Vec<u8> = Vec::new();
        let reserve = || heapledger::try_reserve(&mut terminated, source.len() + 1);
        self.shared.limiter.grant(|| (), reserve).ok_or(rquickjs::Error::Allocation)?;
        terminated.extend(source.bytes().chain([0]));
        // SAFETY: the source has that length and then a zero, and the result is a new reference.
        let code: Value<'js> = self.compile(|| unsafe {
            let (context, text) = (ctx.as_raw().as_ptr(), terminated.as_ptr().cast());
            owned(
                ctx,
                qjs::JS_Eval(context, text, source.len() as _, c"script".as_ptr(), FLAGS as _),
            )
        })?;
        drop(terminated);
        // SAFETY: the call takes over a new reference to the code, and its result is another.
        let execute = move |ctx: Ctx<'js>| unsafe {
            let context: *mut qjs::JSContext = ctx.as_raw().as_ptr();
            owned(&ctx, qjs::JS_EvalFunction(context, qjs::JS_DupValue(context, code.as_raw())))
        };
        // Only a call through rquickjs resumes the panic of a host function.
        Function::new(ctx.clone(), execute)?.call(())
    }

    /// Guards a call that compiles source and runs none of it, such as `Module::declare`.
    ///
    /// QuickJS's compiler corrupts the heap if it is refused memory. So here a request that does not
    /// fit is granted, the compiler is made to give up, and the runtime is stopped.
    pub fn compile<T>(&self, compile: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a AtomicBool, bool);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                self.0.store(self.1, Relaxed);
            }
        }
        let is_compiling: &AtomicBool = &self.shared.is_compiling;
        let _restore = Restore(is_compiling, is_compiling.swap(true, Relaxed));
        compile()
    }
}

/// The result of a call of QuickJS.
///
/// # Safety
/// `value` is the mark of an exception, or a reference of `ctx`'s runtime that the caller gives up.
unsafe fn owned<'js>(ctx: &Ctx<'js>, value: qjs::JSValue) -> rquickjs::Result<Value<'js>> {
    // SAFETY: the contracts are the same.
    unsafe {
        match qjs::JS_IsException(value) {
            true => Err(rquickjs::Error::Exception),
            false => Ok(Value::from_raw(ctx.clone(), value)),
        }
    }
}
