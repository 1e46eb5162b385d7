/* Puts together the code and the constants that every process uses.
 *
 * The kernel maps 64 KiB or more of a file around each page that is touched, and all of that counts as
 * resident. Most of the library reads symbols and writes reports, which few processes do. Whatever
 * these patterns miss still works, and only costs those pages. */

SECTIONS {
    .rodata.always : {
        *heapledger_malloc*(.rodata .rodata.*)
        *heapledger_linux*(.rodata .rodata.*)
        *jemalloc*(.rodata .rodata.*)
    }
} INSERT AFTER .rela.plt;

SECTIONS {
    .text : {
        *crtbegin*(.text)
        *libc_nonshared*(.text)
        *(.text.__popcount*)
        *jemalloc*(.text .text.*)
        *(.text.*heapledger_core6ledger* .text.*heapledger_core..ledger*)
        *(.text.*heapledger_core6hosted* .text.*heapledger_core..hosted* .text.*heapledger_core5cache*)
        *(.text.*heapledger_linux*jemalloc* .text.*heapledger_linux*pages* .text.*heapledger_linux*threads*)
        *(.text.*heapledger_linux*stay_loaded* .text.*heapledger4port* .text.*heapledger..port*)
        *(.text.*heapledger_malloc* .text.*heapledger_preload* .text.*heapledger_core6report*)
        /* The exported functions, whose names are not Rust's. */
        *heapledger_malloc*(.text.[a-z]* .text.__* .text._Z[dn]* .text._[eE]xit)
        /* What starting uses of the standard library. */
        *(.text.*___rust* .text.*5alloc7raw_vec* .text.*5alloc6string* .text.*3ffi5c_str* .text.*4core3str*)
        *(.text.*3std3sys* .text.*3std3env* .text.*3std2fs* .text.*3std4time* .text.*3std7process*)
        *(.text.*3std4sync* .text.*4core3fmt* .text.*5alloc3fmt* .text.*parse_size* .text.*from_iter*)
        *(.text .text.*)
    }
} INSERT AFTER .init;
