/* QEMU loads each section where it runs, and clears the rest of RAM. */
MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 1M
    RAM : ORIGIN = 0x20000000, LENGTH = 1M
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .data : { *(.data*) } > RAM
    .bss : { *(.bss*) *(COMMON) } > RAM
    /DISCARD/ : { *(.ARM.exidx*) }
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
