//! JavaScript, through rquickjs.

mod blocks;
mod compiler;
mod state;

use std::ptr;
use std::sync::Arc;

use heapledger::{KIB, Tracker};
use rquickjs::{Context, Ctx, FromJs, Function, Object, Value, qjs};

use self::compiler::{compile, owned};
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
            let js = Self { context, shared };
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
    /// Those of `Ctx::eval`.
    pub fn eval<'js, T: FromJs<'js>>(&self, ctx: &Ctx<'js>, source: &str) -> rquickjs::Result<T> {
        let code: Value<'js> = compile(ctx, &self.shared, source)?;
        // SAFETY: the call takes over a new reference to the code, and its result is another.
        let execute = move |ctx: Ctx<'js>| unsafe {
            let context: *mut qjs::JSContext = ctx.as_raw().as_ptr();
            owned(&ctx, qjs::JS_EvalFunction(context, qjs::JS_DupValue(context, code.as_raw())))
        };
        // Only a call through rquickjs resumes the panic of a host function.
        Function::new(ctx.clone(), execute)?.call(())
    }
}

/// An object that QuickJS has forgotten after a refusal keeps the global object alive, and with that the host's
/// functions, which would then never be dropped. So the global object is emptied first.
impl Drop for QuickJs {
    fn drop(&mut self) {
        self.shared.allow_everything();
        heapledger::without_refusals(|| self.context.with(|ctx| delete_globals(&ctx)));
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
