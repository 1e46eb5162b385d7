//! The 20 forms of `operator new` and `operator delete`, by their Itanium ABI names.
//!
//! Four are basic: `new` and `delete`, with and without an alignment. C++ lets a program replace
//! only those, and requires the other 16 to call them. So they do, through [`BASIC`].

use std::arch::global_asm;
use std::ffi::{CStr, c_void};
use std::mem::transmute;

use crate::cpp_runtime::{self, Symbol};
use crate::heap::{Heap, allocate, allocate_after_miss, allocate_cached, release};

type Block = *mut c_void;
/// A reference to `std::nothrow`.
type Nothrow = *const c_void;

/// The forms that the dynamic linker chose: the program's own, or else these.
#[repr(C)]
struct Basic {
    new: unsafe extern "C-unwind" fn(usize) -> Block,
    new_aligned: unsafe extern "C-unwind" fn(usize, usize) -> Block,
    delete: unsafe extern "C" fn(Block),
    delete_aligned: unsafe extern "C" fn(Block, usize),
    new_array: unsafe extern "C-unwind" fn(usize) -> Block,
    new_array_aligned: unsafe extern "C-unwind" fn(usize, usize) -> Block,
    /// The bounds of the section that holds our throwing forms of `new`.
    ours: [usize; 2],
}

// The table is in assembly because the compiler would bind a call to the function that it can see.
global_asm!(
    ".pushsection .data.rel.ro.heapledger_basic_forms, \"aw\"",
    ".globl heapledger_basic_forms",
    ".hidden heapledger_basic_forms",
    ".hidden __start_heapledger_new, __stop_heapledger_new",
    ".balign 8",
    "heapledger_basic_forms: .quad {}, {}, {}, {}, {}, {}",
    ".quad __start_heapledger_new, __stop_heapledger_new",
    ".popsection",
    sym new,
    sym new_aligned,
    sym delete,
    sym delete_aligned,
    sym new_array,
    sym new_array_aligned,
);

unsafe extern "C" {
    #[link_name = "heapledger_basic_forms"]
    safe static BASIC: Basic;
}

/// Whether the program has a throwing `new` of its own.
fn is_replaced() -> bool {
    let plain = [BASIC.new, BASIC.new_array].map(|form| form as usize);
    let aligned = [BASIC.new_aligned, BASIC.new_array_aligned].map(|form| form as usize);
    !plain.iter().chain(&aligned).all(|form| (BASIC.ours[0]..BASIC.ours[1]).contains(form))
}

#[unsafe(export_name = "_Znwm")]
#[unsafe(link_section = "heapledger_new")]
extern "C-unwind" fn new(size: usize) -> Block {
    let block: Block = allocate_cached(size);
    if block.is_null() { new_after_miss(size) } else { block }
}

#[unsafe(export_name = "_ZnwmSt11align_val_t")]
#[unsafe(link_section = "heapledger_new")]
extern "C-unwind" fn new_aligned(size: usize, align: usize) -> Block {
    allocate_or_throw(size, align)
}

#[unsafe(export_name = "_Znam")]
#[unsafe(link_section = "heapledger_new")]
unsafe extern "C-unwind" fn new_array(size: usize) -> Block {
    // SAFETY: the contracts are the same.
    unsafe { (BASIC.new)(size) }
}

#[unsafe(export_name = "_ZnamSt11align_val_t")]
#[unsafe(link_section = "heapledger_new")]
unsafe extern "C-unwind" fn new_array_aligned(size: usize, align: usize) -> Block {
    // SAFETY: the contracts are the same.
    unsafe { (BASIC.new_aligned)(size, align) }
}

#[unsafe(export_name = "_ZdlPv")]
unsafe extern "C" fn delete(block: Block) {
    // SAFETY: C++'s contract is that the block is null or live.
    unsafe { release(block) }
}

#[unsafe(export_name = "_ZdlPvSt11align_val_t")]
unsafe extern "C" fn delete_aligned(block: Block, _align: usize) {
    // SAFETY: C++'s contract is that the block is null or live.
    unsafe { release(block) }
}

#[inline(never)]
fn new_after_miss(size: usize) -> Block {
    let block: Block = allocate_after_miss(size);
    if block.is_null() { retry_or_throw(size, Heap::ALIGN) } else { block }
}

#[inline(never)]
fn allocate_or_throw(size: usize, align: usize) -> Block {
    let block = allocate(size, align, false);
    if block.is_null() { retry_or_throw(size, align) } else { block }
}

#[cold]
fn retry_or_throw(size: usize, align: usize) -> Block {
    while let Some(make_room) = cpp_runtime::new_handler() {
        // SAFETY: the program installed it to be called here.
        unsafe { make_room() };
        let block = allocate(size, align, false);
        if !block.is_null() {
            return block;
        }
    }
    cpp_runtime::throw_bad_alloc()
}

/// Exports forms of `delete` that call a basic one, with the arguments that it takes.
macro_rules! forward {
    ($($name:literal $arguments:tt => $basic:ident $passed:tt;)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern "C" fn form $arguments {
                // SAFETY: the contracts are the same.
                unsafe { (BASIC.$basic) $passed }
            }
        };
    )*};
}

forward! {
    "_ZdaPv" (block: Block) => delete(block);
    "_ZdlPvm" (block: Block, _: usize) => delete(block);
    "_ZdaPvm" (block: Block, _: usize) => delete(block);
    "_ZdlPvRKSt9nothrow_t" (block: Block, _: Nothrow) => delete(block);
    "_ZdaPvRKSt9nothrow_t" (block: Block, _: Nothrow) => delete(block);
    "_ZdaPvSt11align_val_t" (block: Block, align: usize) => delete_aligned(block, align);
    "_ZdlPvmSt11align_val_t" (block: Block, _: usize, align: usize) => delete_aligned(block, align);
    "_ZdaPvmSt11align_val_t" (block: Block, _: usize, align: usize) => delete_aligned(block, align);
    "_ZdlPvSt11align_val_tRKSt9nothrow_t" (block: Block, align: usize, _: Nothrow)
        => delete_aligned(block, align);
    "_ZdaPvSt11align_val_tRKSt9nothrow_t" (block: Block, align: usize, _: Nothrow)
        => delete_aligned(block, align);
}

/// Exports the forms of `new` that return null. They must catch what a new-handler throws, which
/// Rust cannot do. The C++ runtime's own forms call the throwing ones and catch, so they serve.
///
/// Looking one up takes the loader's lock and clears `dlerror`, so it is the last resort.
macro_rules! nothrow {
    ($($runtime:ident $name:literal ($size:ident $(, $align:ident)?) aligned to $alignment:expr;)*) => {
        $(
            static $runtime: Symbol = Symbol::new(c_name(concat!($name, "\0")));
            const _: () = {
                #[unsafe(export_name = $name)]
                extern "C" fn form($size: usize, $($align: usize,)? tag: Nothrow) -> Block {
                    if !is_replaced() {
                        let block = allocate($size, $alignment, false);
                        if !block.is_null() || cpp_runtime::new_handler().is_none() {
                            return block;
                        }
                    }
                    type Form = extern "C" fn($size: usize, $($align: usize,)? Nothrow) -> Block;
                    // SAFETY: the name encodes this signature.
                    match unsafe { transmute::<*mut c_void, Option<Form>>($runtime.address()) } {
                        Some(form) => form($size, $($align,)? tag),
                        None => allocate($size, $alignment, false),
                    }
                }
            };
        )*

        /// Looks up the runtime's forms now, if every call is going to need them.
        #[cfg(preload)]
        pub fn prepare_nothrow() {
            if is_replaced() {
                $($runtime.address();)*
            }
        }
    };
}

nothrow! {
    NEW "_ZnwmRKSt9nothrow_t" (size) aligned to Heap::ALIGN;
    NEW_ARRAY "_ZnamRKSt9nothrow_t" (size) aligned to Heap::ALIGN;
    NEW_ALIGNED "_ZnwmSt11align_val_tRKSt9nothrow_t" (size, align) aligned to align;
    NEW_ARRAY_ALIGNED "_ZnamSt11align_val_tRKSt9nothrow_t" (size, align) aligned to align;
}

pub const fn c_name(name: &str) -> &CStr {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
    name
}
