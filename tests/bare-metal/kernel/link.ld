ENTRY(_start)

SECTIONS {
    . = 0x80000000;
    .text : { KEEP(*(.text.start)) *(.text .text.*) }
    .rodata : { *(.rodata .rodata.* .srodata .srodata.*) }
    .data : { *(.data .data.* .sdata .sdata.*) }
    .bss (NOLOAD) : ALIGN(8) {
        bss_start = .;
        *(.bss .bss.* .sbss .sbss.*)
        . = ALIGN(8);
        bss_end = .;
    }
    .frames (NOLOAD) : { *(.frames) }
    /DISCARD/ : { *(.eh_frame) }
}
