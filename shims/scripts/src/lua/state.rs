//! The allocator of a Lua state.
//!
//! mlua offers no way to give a state that it owns another allocator from the start. So the first
//! blocks come from mlua's, and go back there. Those are aligned to 16 bytes, and the heap's never are.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;

use mlua::ffi::{self, lua_State};

use super::interrupt::Threads;
use crate::Limiter;
use crate::heap::{ALIGN, Collector, Heap};

const _: () = assert!(ffi::SYS_MIN_ALIGN >= ALIGN, "the feature `lua` needs a 64-bit target");

/// The layout of mlua's `MemoryState`, which mlua frees only if its allocator is still in place.
#[repr(C)]
struct MemoryState(isize, isize, bool);

/// The allocator's data. It is freed with the last block of its Lua state.
pub struct State {
    pub heap: Heap,
    pub threads: Threads,
    /// mlua's allocator and its data.
    first: (ffi::lua_Alloc, *mut c_void),
    /// The block of the main thread, which Lua frees last.
    last_block: *mut c_void,
    /// A Lua thread that runs no script, so that the allocator may use its stack.
    spare: *mut lua_State,
    is_collecting: Cell<bool>,
}

impl State {
    /// Has `lua` take its blocks from a heap of `limiter`.
    pub fn install(lua: &mlua::Lua, limiter: &Limiter) -> mlua::Result<()> {
        // mlua protects its calls against a failed allocation only if a limit is set.
        lua.set_memory_limit(usize::MAX)?;
        let install = |main: *mut lua_State| {
            // SAFETY: `main` is the main thread of a state with mlua's allocator. The calls that may
            // raise an error come before anything that must be dropped.
            unsafe {
                let spare: *mut lua_State = ffi::lua_newthread(main);
                ffi::luaL_ref(main, ffi::LUA_REGISTRYINDEX);
                let mut data: *mut c_void = ptr::null_mut();
                let state = Box::new(Self {
                    heap: Heap::new(limiter),
                    threads: Threads::new(main),
                    first: (ffi::lua_getallocf(main, &mut data), data),
                    last_block: ffi::lua_getextraspace(main),
                    spare,
                    is_collecting: Cell::new(false),
                });
                ffi::lua_setallocf(main, allocate, Box::into_raw(state).cast());
            }
        };
        // SAFETY: `install` does not unwind, and keeps the rules of Lua's C API.
        unsafe { lua.exec_raw((), install) }
    }

    /// The data of the allocator of `thread`.
    ///
    /// # Safety
    /// `thread` belongs to a Lua state that was given to [`install`](Self::install). That state stays
    /// open, and is used by no other thread, for as long as the result is used.
    pub unsafe fn of<'a>(thread: *mut lua_State) -> &'a Self {
        let mut data: *mut c_void = ptr::null_mut();
        // SAFETY: `install` made the allocator's data a `State`.
        unsafe {
            ffi::lua_getallocf(thread, &mut data);
            &*data.cast()
        }
    }

    /// Resizes one of the first blocks. One that grows moves to the heap, where it can be refused.
    ///
    /// # Safety
    /// `block` is a live block of mlua's allocator, and has the size `old`.
    #[cold]
    unsafe fn resize_first(&self, block: *mut c_void, old: usize, new: usize) -> *mut c_void {
        let (allocate, data) = self.first;
        // SAFETY: the block is that allocator's, and a new block is larger and does not overlap it.
        unsafe {
            if new <= old {
                return allocate(data, block, old, new);
            }
            let moved: *mut c_void = self.heap.allocate(new, false, self).cast();
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, old);
                allocate(data, block, old, 0);
            }
            moved
        }
    }
}

/// A `lua_Alloc`. For a new block, `old` is the type of the object that it will hold.
unsafe extern "C" fn allocate(
    data: *mut c_void,
    block: *mut c_void,
    old: usize,
    new: usize,
) -> *mut c_void {
    // SAFETY: `data` is the `State` that `install` leaked. Lua gives a live block with its size, or
    // null, and calls no more after it has freed the main thread.
    unsafe {
        let state: &State = &*data.cast();
        let is_first: bool = block.addr().is_multiple_of(ALIGN);
        if new == 0 && !is_first {
            state.threads.forget(block.cast(), old);
            state.heap.free(block.cast(), old);
            ptr::null_mut()
        } else if state.is_collecting.get() && (block.is_null() || new > old) {
            ptr::null_mut()
        } else if block.is_null() {
            match (new, old as c_int) {
                (0, _) => ptr::null_mut(),
                (_, ffi::LUA_TTHREAD) => Threads::allocate(state, new).cast(),
                _ => state.heap.allocate(new, false, state).cast(),
            }
        } else if !is_first {
            state.heap.resize(block.cast(), (old, new), state).cast()
        } else if block != state.last_block {
            state.resize_first(block, old, new)
        } else {
            state.resize_first(block, old, 0);
            drop(Box::from_raw(state.first.1.cast::<MemoryState>()));
            drop(Box::from_raw(data.cast::<State>()));
            ptr::null_mut()
        }
    }
}

impl Collector for State {
    /// Only the growth of a stack cannot wait for [`collect_now`](Self::collect_now).
    const EIGHTHS: usize = 7;

    /// Lua answers most refusals with an emergency collection, but not those of the buffers behind
    /// `string.rep` and `table.concat`. No function of its API starts one, and an ordinary collection
    /// is not safe here. So the spare thread asks for a block, and is refused.
    fn collect_now(&self) {
        unsafe extern "C-unwind" fn ask(spare: *mut lua_State) -> c_int {
            // SAFETY: this is a protected call with room on its stack, and nothing to drop.
            unsafe { ffi::lua_newuserdatauv(spare, 0, 0) };
            0
        }
        self.is_collecting.set(true);
        // SAFETY: the spare's stack is empty and in no other use. The request fails, so no finalizer
        // runs, and Lua itself skips an emergency collection where one would not be safe.
        unsafe {
            ffi::lua_pushcfunction(self.spare, ask);
            ffi::lua_pcall(self.spare, 0, 0, 0);
            ffi::lua_settop(self.spare, 0);
        }
        self.is_collecting.set(false);
    }

    fn collect_soon(&self) {
        // SAFETY: the spare is alive. Restarting only ends the collector's pause, and collects nothing.
        unsafe {
            if ffi::lua_gc(self.spare, ffi::LUA_GCISRUNNING) == 1 {
                ffi::lua_gc(self.spare, ffi::LUA_GCRESTART);
            }
        }
    }
}
