//! Interrupting a Lua script.
//!
//! Only a hook can, and while any count hook is set, Lua pays for it at every instruction. Another
//! thread must not set one, but a signal handler may. So on Unix the watchdog sends `SIGURG` to a
//! thread whose script must stop, and the handler sets the hook. Elsewhere the hook is always set.

use std::cell::{Cell, RefCell};
use std::collections::HashSet;
use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, compiler_fence};

use mlua::ffi::{self, lua_Debug, lua_State};

pub use self::platform::{prepare, run};
use super::state::State;

/// The Lua threads of one state, since Lua does not say which is running and each has its own hook.
pub struct Threads {
    main: *mut lua_State,
    /// The blocks of the coroutines.
    coroutines: RefCell<HashSet<*mut u8>>,
    /// The size of each of those blocks, once there has been one.
    size: Cell<usize>,
    /// Keeps the signal handler away from `coroutines`.
    is_changing: AtomicBool,
}

impl Threads {
    pub fn new(main: *mut lua_State) -> Self {
        let (coroutines, size, is_changing) = Default::default();
        Self { main, coroutines, size, is_changing }
    }

    /// A block for a new coroutine, or null. It is zeroed, so that a hook may be set at once.
    pub fn allocate(state: &State, size: usize) -> *mut u8 {
        let (threads, limiter) = (&state.threads, &state.heap.limiter);
        let reserve = || threads.change(|all| heapledger::try_reserve(all, 1));
        let is_full: bool = threads.change(|all| all.len() == all.capacity());
        let collect = || crate::heap::Collector::collect_now(state);
        if is_full && limiter.grant(collect, || limiter.tracker().scope(reserve)).is_none() {
            return ptr::null_mut();
        }
        let block: *mut u8 = state.heap.allocate(size, true, state);
        if !block.is_null() {
            threads.size.set(size);
            threads.change(|all| all.insert(block));
        }
        block
    }

    /// Notes that a block is about to be freed.
    #[inline(always)]
    pub fn forget(&self, block: *mut u8, size: usize) {
        if size == self.size.get() {
            self.change(|all| all.remove(&block));
        }
    }

    /// The fences keep the change between the two stores, as `set_hooks` sees them in a handler.
    #[inline(never)]
    fn change<R>(&self, change: impl FnOnce(&mut HashSet<*mut u8>) -> R) -> R {
        self.is_changing.store(true, SeqCst);
        compiler_fence(SeqCst);
        let result: R = change(&mut self.coroutines.borrow_mut());
        compiler_fence(SeqCst);
        self.is_changing.store(false, SeqCst);
        result
    }

    /// Has every Lua thread call the hook after each `count` instructions. In the middle of a change
    /// it does nothing, and the watchdog's next signal tries again.
    fn set_hooks(&self, count: c_int) {
        if self.is_changing.load(SeqCst) {
            return;
        }
        let coroutines = self.coroutines.borrow();
        let in_block = |block: &*mut u8| block.wrapping_add(ffi::LUA_EXTRASPACE).cast();
        for thread in coroutines.iter().map(in_block).chain([self.main]) {
            // SAFETY: the thread's block is live, and Lua allows this call in a signal handler.
            unsafe { ffi::lua_sethook(thread, Some(hook), ffi::LUA_MASKCOUNT, count) };
        }
    }
}

/// Raises an error at every instruction of a stopped script, so that no `pcall` can outlast it.
unsafe extern "C-unwind" fn hook(thread: *mut lua_State, _: *mut lua_Debug) {
    // SAFETY: the hook is set only in states that have a `State`. It may raise an error, and
    // nothing here needs to be dropped.
    unsafe {
        if State::of(thread).heap.limiter.is_stopped() {
            ffi::lua_sethook(thread, Some(hook), ffi::LUA_MASKCOUNT, 1);
            // Lua takes this text for its own error. That needs no memory, and skips the handler of
            // an `xpcall`, which would run with hooks off.
            ffi::lua_pushliteral(thread, c"not enough memory");
            ffi::lua_error(thread);
        }
    }
}

#[cfg(unix)]
mod platform {
    use std::mem::MaybeUninit;
    use std::sync::OnceLock;
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::SeqCst;
    use std::{io, ptr};

    use super::State;
    use crate::{Error, Limiter};

    thread_local! {
        /// The state of the innermost run on this thread, or null.
        static RUNNING: AtomicPtr<State> = const { AtomicPtr::new(ptr::null_mut()) };
    }

    /// Installs the signal's handler, once. A handler that was there before is still called.
    pub fn prepare() -> io::Result<()> {
        static INSTALLED: OnceLock<Result<(), io::ErrorKind>> = OnceLock::new();
        // SAFETY: the handler takes no lock and allocates nothing.
        let register = || unsafe { signal_hook_registry::register(libc::SIGURG, on_signal) };
        let install = || heapledger::root().scope(register).map(drop).map_err(|error| error.kind());
        Ok((*INSTALLED.get_or_init(install))?)
    }

    fn on_signal() {
        // SAFETY: `run` borrows the state for as long as `RUNNING` points to it.
        let state: Option<&State> = unsafe { RUNNING.with(|it| it.load(SeqCst)).as_ref() };
        if let Some(state) = state.filter(|state| state.heap.limiter.is_stopped()) {
            state.threads.set_hooks(1);
        }
    }

    /// Restores what `run` changed in its thread, even after a panic.
    struct Restore {
        outer: *mut State,
        was_blocked: bool,
    }

    impl Drop for Restore {
        fn drop(&mut self) {
            RUNNING.with(|running| running.store(self.outer, SeqCst));
            if self.was_blocked {
                mask_signal(libc::SIG_BLOCK);
            }
        }
    }

    /// Blocks or unblocks the signal in this thread, and returns whether it was blocked.
    fn mask_signal(how: libc::c_int) -> bool {
        let (mut set, mut old) = (MaybeUninit::zeroed(), MaybeUninit::zeroed());
        // SAFETY: both pointers are to sets that are initialised.
        unsafe {
            libc::sigemptyset(set.as_mut_ptr());
            libc::sigaddset(set.as_mut_ptr(), libc::SIGURG);
            libc::pthread_sigmask(how, set.as_ptr(), old.as_mut_ptr());
            libc::sigismember(old.as_ptr(), libc::SIGURG) == 1
        }
    }

    /// [`Limiter::run`] for a script of `state`.
    pub fn run<T, E>(
        state: &State,
        limiter: &Limiter,
        script: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        let outer = RUNNING.with(|running| running.swap(ptr::from_ref(state).cast_mut(), SeqCst));
        let _restore = Restore { outer, was_blocked: mask_signal(libc::SIG_UNBLOCK) };
        // SAFETY: it has no preconditions. The id may be a pointer, which could not be sent.
        let thread: usize = unsafe { libc::pthread_self() } as usize;
        // SAFETY: the limiter calls this only while that thread is in `run`.
        let signal = move || _ = unsafe { libc::pthread_kill(thread as _, libc::SIGURG) };
        limiter.run(signal, script)
    }
}

#[cfg(not(unix))]
mod platform {
    use super::State;
    use crate::{Error, Limiter};

    pub fn prepare() -> std::io::Result<()> {
        Ok(())
    }

    /// [`Limiter::run`] for a script of `state`.
    pub fn run<T, E>(
        state: &State,
        limiter: &Limiter,
        script: impl FnOnce() -> Result<T, E>,
    ) -> Result<T, Error<E>> {
        state.threads.set_hooks(1000);
        limiter.run(|| (), script)
    }
}
