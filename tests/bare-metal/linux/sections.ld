/* Merges the compiler's section for each function and static into those that a module has. */
SECTIONS {
    .text 0 : { *(.text .text.*) }
    .rodata 0 : { *(.rodata .rodata.*) }
    .data 0 : { *(.data .data.*) }
    .bss 0 : { *(.bss .bss.*) }
    /DISCARD/ : { *(.eh_frame .llvmbc .llvmcmd) }
}
