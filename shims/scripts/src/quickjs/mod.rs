//! JavaScript, through rquickjs.

mod compiler;
mod state;

use std::mem::{self, ManuallyDrop};
use std::ptr;
use std::sync::Arc;

use heapledger::{KIB, Tracker};
use rquickjs::{Context, Ctx, FromJs, Function, Object, Runtime, Value, qjs};

use self::compiler::{compile, owned};
use self::state::{Shared, while_set};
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
    /// Only `drop` takes it.
    context: ManuallyDrop<Context>,
    shared: Arc<Shared>,
}

impl QuickJs {
    /// A runtime with JavaScript's standard objects.
    ///
    /// QuickJS's compiler corrupts the heap if it is refused memory, so only [`eval`](Self::eval) can
    /// reach it. `Ctx::eval`, `Module::declare`, and a script's `eval` and `new Function` throw the
    /// `TypeError` "eval is not supported".
    ///
    /// # Errors
    /// [`Error::Stopped`] if `tracker` is cancelled or has no room for a runtime.
    pub fn new(tracker: &Tracker) -> Result<Self, Error<rquickjs::Error>> {
        let limiter = Limiter::new(tracker);
        limiter.start(START, || {
            let (context, shared) = state::new_context(&limiter)?;
            let js = Self { context: ManuallyDrop::new(context), shared };
            js.context.with(|ctx| js.eval::<()>(&ctx, include_str!("prelude.js")))?;
            Ok(js)
        })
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
    /// place of `Ctx::eval`.
    ///
    /// # Errors
    /// Those of `Ctx::eval`, or `UnrelatedRuntime` if `ctx` is not this runtime's.
    pub fn eval<'js, T: FromJs<'js>>(&self, ctx: &Ctx<'js>, source: &str) -> rquickjs::Result<T> {
        if ctx.as_raw() != self.context.as_raw() {
            return Err(rquickjs::Error::UnrelatedRuntime);
        }
        while_set(&self.shared.is_evaluating, |is_nested| {
            if !is_nested {
                // A stopped compiler gives up only if it is deeper than the top that QuickJS knows of.
                // SAFETY: the runtime is alive and locked, and this only sets a number.
                unsafe { qjs::JS_UpdateStackTop(self.context.get_runtime_ptr()) };
            }
            execute(ctx, compile(ctx, &self.shared, source)?)
        })
    }
}

fn execute<'js, T: FromJs<'js>>(ctx: &Ctx<'js>, code: Value<'js>) -> rquickjs::Result<T> {
    // SAFETY: the call takes over a new reference to the code, and its result is another.
    let execute = move |ctx: Ctx<'js>| unsafe {
        let context: *mut qjs::JSContext = ctx.as_raw().as_ptr();
        owned(&ctx, qjs::JS_EvalFunction(context, qjs::JS_DupValue(context, code.as_raw())))
    };
    // Only a call through rquickjs resumes the panic of a host function.
    Function::new(ctx.clone(), execute)?.call(())
}

/// After a refusal QuickJS can forget an object, and would then abort the process when the runtime is
/// freed. Such a runtime is emptied as far as it can be, and is left charged to its tracker. Its blocks
/// cannot be freed, since a forgotten object looks the same as one that the host still holds.
impl Drop for QuickJs {
    fn drop(&mut self) {
        // SAFETY: nothing uses the field after this.
        let context: Context = unsafe { ManuallyDrop::take(&mut self.context) };
        if !self.shared.was_refused() {
            return;
        }
        let empty = |ctx: Ctx| {
            self.shared.fail_jobs(&ctx);
            delete_globals(&ctx);
            ctx.catch();
        };
        heapledger::without_refusals(|| context.with(empty));
        let runtime: Runtime = context.runtime().clone();
        drop(context);
        runtime.run_gc();
        if runtime.memory_usage().obj_count > 0 {
            mem::forget(runtime);
        }
    }
}

/// `Object::remove` would throw for a script's variables, and so run the script's `prepareStackTrace`.
fn delete_globals(ctx: &Ctx) {
    const ALL: u32 = qjs::JS_GPN_STRING_MASK | qjs::JS_GPN_SYMBOL_MASK;
    let (context, globals): (*mut qjs::JSContext, Object) = (ctx.as_raw().as_ptr(), ctx.globals());
    let (mut names, mut count): (*mut qjs::JSPropertyEnum, u32) = (ptr::null_mut(), 0);
    // SAFETY: the context is locked. After success, `names` has `count` entries until it is freed.
    unsafe {
        let globals: qjs::JSValue = globals.as_raw();
        if qjs::JS_GetOwnPropertyNames(context, &mut names, &mut count, globals, ALL as _) == 0 {
            for index in 0..count as usize {
                qjs::JS_DeleteProperty(context, globals, (*names.add(index)).atom, 0);
            }
            qjs::JS_FreePropertyEnum(context, names, count);
        }
    }
}
