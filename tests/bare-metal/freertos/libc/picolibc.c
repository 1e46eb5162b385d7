/* picolibc's console, and the thread-local storage that its errno needs. */

#include <stdio.h>

#include "checks.h"

static int put(char c, FILE *file) {
    to_console(&c, 1, file);
    return (unsigned char)c;
}

static FILE console = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &console;

static uint64_t thread_locals[16];

/* It may change no register but r0. */
__attribute__((naked)) void __aeabi_read_tp(void) { __asm("ldr r0, =%c0; bx lr" : : "i"(thread_locals)); }
