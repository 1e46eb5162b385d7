//! Compiling source where a refusal can do no harm.
//!
//! QuickJS's compiler corrupts the heap if it is refused memory, and the allocator cannot tell who is
//! calling. So the scripts' context has no compiler. Source is compiled in a context that nothing else
//! can reach, while the allocator is told to refuse nothing, and the bytecode is copied across.

use rquickjs::{Ctx, Error, Exception, Result, Value, qjs};

use super::state::{Shared, while_set};

/// The bytecode of `source`, as a global script in strict mode, for the context `ctx`.
///
/// A request that does not fit is granted, the compiler is made to give up, and the runtime is stopped.
pub fn compile<'js>(ctx: &Ctx<'js>, shared: &Shared, source: &str) -> Result<Value<'js>> {
    let mut terminated: Vec<u8> = Vec::new();
    let reserve = || heapledger::try_reserve(&mut terminated, source.len() + 1);
    shared.limiter.grant(|| (), reserve).ok_or(Error::Allocation)?;
    terminated.extend(source.bytes().chain([0]));

    // SAFETY: the context is running, the text ends in a zero, and the result is a new reference.
    let code: Result<Value<'js>> = while_set(&shared.is_compiling, |_| unsafe {
        owned(ctx, compile_apart(ctx.as_raw().as_ptr(), terminated))
    });
    // The compiler's own exception would lead a script or a host function to the compiler's context.
    code.map_err(|_| {
        let texts = ctx.catch().into_exception().map(|error| [error.message(), error.stack()]);
        let [message, place] = texts.unwrap_or_default().map(Option::unwrap_or_default);
        Exception::throw_syntax(ctx, &format!("{message} {}", place.trim()))
    })
}

/// Compiles in a new context, and returns a copy of the bytecode for `target`, or the mark of an exception.
///
/// # Safety
/// The runtime of `target` is locked, and `source` ends in a zero.
unsafe fn compile_apart(target: *mut qjs::JSContext, source: Vec<u8>) -> qjs::JSValue {
    const FLAGS: u32 =
        qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_STRICT | qjs::JS_EVAL_FLAG_COMPILE_ONLY;
    // SAFETY: each value is freed once. The bytes that are read are those that QuickJS has just written.
    unsafe {
        let compiler: *mut qjs::JSContext = qjs::JS_NewContextRaw(qjs::JS_GetRuntime(target));
        if compiler.is_null() {
            return qjs::JS_ThrowOutOfMemory(target);
        }
        qjs::JS_AddIntrinsicEval(compiler);
        qjs::JS_AddIntrinsicRegExpCompiler(compiler);
        let (text, length) = (source.as_ptr().cast(), (source.len() - 1) as qjs::size_t);
        let code: qjs::JSValue =
            qjs::JS_Eval(compiler, text, length, c"script".as_ptr(), FLAGS as _);
        qjs::JS_FreeContext(compiler);
        drop(source);
        if qjs::JS_IsException(code) {
            return code;
        }

        let mut size: qjs::size_t = 0;
        let bytes: *mut u8 =
            qjs::JS_WriteObject(target, &mut size, code, qjs::JS_WRITE_OBJ_BYTECODE as _);
        qjs::JS_FreeValue(target, code);
        if bytes.is_null() {
            return qjs::JS_EXCEPTION;
        }
        let copy = qjs::JS_ReadObject(target, bytes, size, qjs::JS_READ_OBJ_BYTECODE as _);
        qjs::js_free(target, bytes.cast());
        copy
    }
}

/// The result of a call of QuickJS.
///
/// # Safety
/// `value` is the mark of an exception, or a reference of `ctx`'s runtime that the caller gives up.
pub unsafe fn owned<'js>(ctx: &Ctx<'js>, value: qjs::JSValue) -> rquickjs::Result<Value<'js>> {
    // SAFETY: the contracts are the same.
    unsafe {
        match qjs::JS_IsException(value) {
            true => Err(rquickjs::Error::Exception),
            false => Ok(Value::from_raw(ctx.clone(), value)),
        }
    }
}
