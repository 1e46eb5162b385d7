//! What the simulated machine answers to a forced request that does not fit.

use std::cell::Cell;

use heapledger_core::{Overrun, Remedy};

type Hook<'h> = dyn Fn(&Overrun<'_>) -> Remedy + 'h;

thread_local! {
    static HOOK: Cell<Option<*const Hook<'static>>> = const { Cell::new(None) };
}

/// Runs `f`, with `hook` as [`Hooks::overrun`](heapledger_core::Hooks::overrun).
pub fn with_hook<R>(hook: impl Fn(&Overrun<'_>) -> Remedy, f: impl FnOnce() -> R) -> R {
    struct Restore(Option<*const Hook<'static>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            HOOK.set(self.0);
        }
    }
    // SAFETY: only the lifetime changes, and the pointer is withdrawn before the hook is dropped.
    let erased = unsafe { std::mem::transmute::<*const Hook<'_>, *const Hook<'static>>(&hook) };
    let _restore: Restore = Restore(HOOK.replace(Some(erased)));
    f()
}

pub(crate) fn ask_hook(overrun: &Overrun<'_>) -> Remedy {
    let hook: *const Hook<'static> = HOOK.get().expect("a request was intercepted with no hook");
    // SAFETY: `with_hook` keeps the hook alive for as long as the pointer is set.
    unsafe { (*hook)(overrun) }
}
