//! The table of owners for jemalloc's pages, and giving its memory back.
//!
//! Only jemalloc knows when a page has no block left. It tells an arena's *extent hooks* before it
//! gives such pages back to the kernel, so the table forgets them then.

use core::alloc::Layout;
use core::ffi::{CStr, c_int, c_uint, c_void};
use core::ptr::{self, null_mut};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use std::io::Write;

use heapledger_core::{OwnersByPage, Slabs};
use tikv_jemalloc_sys::{
    MALLOCX_ARENA, MALLOCX_TCACHE_NONE, extent_hooks_t, mallctl, mallocx, sdallocx,
};

use super::Jemalloc;
use crate::{Mmap, keeping_errno};

/// jemalloc, with its blocks' owners kept by page.
pub static JEMALLOC_BY_PAGE: OwnersByPage<Jemalloc> = OwnersByPage::new(Jemalloc);

/// A smaller table is left to grow, since the first use of jemalloc's controls takes as much memory.
const LEAST_TO_SHRINK: usize = 256 << 10;

// These are Relaxed: jemalloc's own locks publish an arena and its hooks.

/// The arena for arrays, or 0 while there is none. Among the program's blocks, an array would keep
/// a slab from being given back, and with that slab its own arrays.
static ARRAYS_ARENA: AtomicU32 = AtomicU32::new(0);
static HAS_ASKED_FOR_ARENA: AtomicBool = AtomicBool::new(false);
/// For each of the arenas that jemalloc can have, whether [`watch`] has been called.
static IS_WATCHED: [AtomicBool; 4096] = [const { AtomicBool::new(false) }; 4096];

type Dalloc = unsafe extern "C" fn(*mut extent_hooks_t, *mut c_void, usize, bool, c_uint) -> bool;

/// jemalloc's default hooks, with [`before_dalloc`] in front of one.
#[repr(C)]
struct Hooks {
    table: extent_hooks_t,
    default_dalloc: Dalloc,
}

// SAFETY: jemalloc gives a page to one slab, whose blocks have one class and lie end to end, or to one
// large block. It uses 48 bits of an address.
unsafe impl Slabs for Jemalloc {
    type Pages = Mmap;

    fn allocate_array(&self, layout: Layout) -> *mut u8 {
        let arena: c_int = match ARRAYS_ARENA.load(Relaxed) {
            0 => 0,
            index => MALLOCX_ARENA(index as usize),
        };
        // SAFETY: the size is not 0. It is a small multiple of the alignment, so its class is too.
        keeping_errno(|| unsafe { mallocx(layout.size(), arena | MALLOCX_TCACHE_NONE).cast() })
    }

    unsafe fn free_array(&self, array: *mut u8, layout: Layout) {
        // SAFETY: the array is live, and has this size.
        unsafe { sdallocx(array.cast(), layout.size(), MALLOCX_TCACHE_NONE) }
    }

    fn table_has_grown(&self, bytes: usize) {
        if bytes >= LEAST_TO_SHRINK {
            keeping_errno(watch_own_arena);
        }
    }
}

/// Has the running thread's arena tell the table of the pages that it gives back.
fn watch_own_arena() -> Option<()> {
    let is_first = |flag: &AtomicBool| !flag.load(Relaxed) && !flag.swap(true, Relaxed);
    // SAFETY: both controls give an arena's index.
    unsafe {
        if is_first(&HAS_ASKED_FOR_ARENA) {
            ARRAYS_ARENA.store(control(c"arenas.create", None)?, Relaxed);
        }
        let arrays: c_uint = Some(ARRAYS_ARENA.load(Relaxed)).filter(|index| *index != 0)?;
        let own: c_uint = control(c"thread.arena", None)?;
        is_first(IS_WATCHED.get(own as usize)?).then(|| watch(own, arrays))?
    }
}

/// Gives an arena our hooks, unless the program has given it hooks of its own. The arena `arrays` has
/// jemalloc's default ones.
#[cold]
fn watch(arena: c_uint, arrays: c_uint) -> Option<()> {
    let default: *mut extent_hooks_t = hooks_of(arrays, None)?;
    (hooks_of(arena, None)? == default).then_some(())?;
    // SAFETY: the default hooks are a constant.
    let default: extent_hooks_t = unsafe { *default };
    let table = extent_hooks_t { dalloc: Some(before_dalloc), ..default };
    let hooks = Hooks { table, default_dalloc: default.dalloc? };
    // The arena keeps its hooks for good, so this is never freed.
    let place: *mut Hooks = Jemalloc.allocate_array(Layout::new::<Hooks>()).cast();
    // SAFETY: the memory is new, and fits the hooks.
    unsafe { ptr::NonNull::new(place)?.write(hooks) };
    hooks_of(arena, Some(place.cast())).map(drop)
}

/// An arena's hooks, which are then replaced by any `new` ones.
fn hooks_of(arena: c_uint, new: Option<*mut extent_hooks_t>) -> Option<*mut extent_hooks_t> {
    let mut name: [u8; 32] = [0; 32];
    write!(name.as_mut_slice(), "arena.{arena}.extent_hooks").ok()?;
    // SAFETY: that is the control's type.
    unsafe { control(CStr::from_bytes_until_nul(&name).ok()?, new) }
}

/// Reads one of jemalloc's controls, and writes any `new` value.
///
/// # Safety
/// The control has the type `T`, and the new value is valid for it.
unsafe fn control<T: Default>(name: &CStr, mut new: Option<T>) -> Option<T> {
    let (mut old, mut size): (T, usize) = (T::default(), size_of::<T>());
    let (new, new_size): (*mut T, usize) = new.as_mut().map_or((null_mut(), 0), |it| (it, size));
    // SAFETY: jemalloc reads and writes one `T`.
    let code =
        unsafe { mallctl(name.as_ptr(), (&raw mut old).cast(), &mut size, new.cast(), new_size) };
    (code == 0).then_some(old)
}

/// jemalloc offers unused pages to this hook before it purges them, and holds no lock meanwhile.
unsafe extern "C" fn before_dalloc(
    hooks: *mut extent_hooks_t,
    start: *mut c_void,
    size: usize,
    is_committed: bool,
    arena: c_uint,
) -> bool {
    // SAFETY: these are whole pages, in which jemalloc has no block and makes none during the call.
    // `watch` installed this function, so the table is the start of a `Hooks`.
    unsafe {
        JEMALLOC_BY_PAGE.forget(start.addr()..start.addr() + size);
        ((*hooks.cast::<Hooks>()).default_dalloc)(hooks, start, size, is_committed, arena)
    }
}
