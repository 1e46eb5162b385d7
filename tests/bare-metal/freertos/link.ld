/* QEMU loads each section where it runs, and clears the rest of RAM. */
MEMORY {
    FLASH : ORIGIN = 0, LENGTH = 1M
    RAM : ORIGIN = 0x20000000, LENGTH = 1M
}
ENTRY(reset)
SECTIONS {
    .text : { KEEP(*(.vectors)) *(.text*) *(.rodata*) } > FLASH
    .init_array : { constructors = .; KEEP(*(.init_array*)) constructors_end = .; } > FLASH
    .data : { *(.data*) } > RAM
    .tdata : { *(.tdata* .tbss*) } > RAM
    .bss : { *(.bss*) *(COMMON) } > RAM
    end = .;
    /DISCARD/ : { *(.ARM.exidx*) }
}
stack_top = ORIGIN(RAM) + LENGTH(RAM);
