//! The 20 forms of `operator new` and `operator delete`, by their Itanium ABI names.
//!
//! Four are basic: `new` and `delete`, with and without an alignment. C++ lets a program replace
//! only those, and requires the other 16 to call them. So they do, through [`BASIC`].

use std::arch::global_asm;
use std::ffi::{CStr, c_void};
use std::mem::transmute;

use crate::cpp_runtime::{self, Symbol};
use crate::heap::{Heap, allocate, release};

type Block = *mut c_void;
/// A reference to `std::nothrow`.
type Nothrow = *const c_void;

/// The basic forms that the dynamic linker chose: the program's own, or else these.
#[repr(C)]
struct Basic {
    new: unsafe extern "C-unwind" fn(usize) -> Block,
    new_aligned: unsafe extern "C-unwind" fn(usize, usize) -> Block,
    delete: unsafe extern "C" fn(Block),
    delete_aligned: unsafe extern "C" fn(Block, usize),
}

// The table is in assembly because the compiler would bind a call to the function that it can see.
global_asm!(
    ".pushsection .data.rel.ro.heapledger_basic_forms, \"aw\"",
    ".globl heapledger_basic_forms",
    ".hidden heapledger_basic_forms",
    ".balign 8",
    "heapledger_basic_forms: .quad {}, {}, {}, {}",
    ".popsection",
    sym new,
    sym new_aligned,
    sym delete,
    sym delete_aligned,
);

unsafe extern "C" {
    #[link_name = "heapledger_basic_forms"]
    safe static BASIC: Basic;
}

#[unsafe(export_name = "_Znwm")]
extern "C-unwind" fn new(size: usize) -> Block {
    allocate_or_throw(size, Heap::ALIGN)
}

#[unsafe(export_name = "_ZnwmSt11align_val_t")]
extern "C-unwind" fn new_aligned(size: usize, align: usize) -> Block {
    allocate_or_throw(size, align)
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

#[inline(always)]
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

/// Exports forms that call a basic one, with the arguments that it takes.
macro_rules! forward {
    ($abi:literal $($name:literal $arguments:tt $(-> $result:ty)? => $basic:ident $passed:tt;)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            unsafe extern $abi fn form $arguments $(-> $result)? {
                // SAFETY: the contracts are the same.
                unsafe { (BASIC.$basic) $passed }
            }
        };
    )*};
}

forward! { "C-unwind"
    "_Znam" (size: usize) -> Block => new(size);
    "_ZnamSt11align_val_t" (size: usize, align: usize) -> Block => new_aligned(size, align);
}

forward! { "C"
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
macro_rules! nothrow {
    ($($name:literal ($size:ident $(, $align:ident)?) aligned to $alignment:expr;)*) => {$(
        const _: () = {
            #[unsafe(export_name = $name)]
            extern "C" fn form($size: usize, $($align: usize,)? tag: Nothrow) -> Block {
                type Form = extern "C" fn($size: usize, $($align: usize,)? tag: Nothrow) -> Block;
                static OWN: Symbol = Symbol::new(c_name(concat!($name, "\0")));
                // SAFETY: the name encodes this signature.
                match unsafe { transmute::<*mut c_void, Option<Form>>(OWN.address()) } {
                    Some(own) => own($size, $($align,)? tag),
                    None => allocate($size, $alignment, false),
                }
            }
        };
    )*};
}

nothrow! {
    "_ZnwmRKSt9nothrow_t" (size) aligned to Heap::ALIGN;
    "_ZnamRKSt9nothrow_t" (size) aligned to Heap::ALIGN;
    "_ZnwmSt11align_val_tRKSt9nothrow_t" (size, align) aligned to align;
    "_ZnamSt11align_val_tRKSt9nothrow_t" (size, align) aligned to align;
}

const fn c_name(name: &str) -> &CStr {
    let Ok(name) = CStr::from_bytes_with_nul(name.as_bytes()) else { panic!("not a C string") };
    name
}
