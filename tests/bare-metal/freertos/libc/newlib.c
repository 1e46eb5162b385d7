/* newlib's console. */

#include "checks.h"

int _write(int file, const char *text, int length) {
    (void)file;
    to_console(text, length, NULL);
    return length;
}

void *_sbrk(ptrdiff_t bytes) {
    (void)bytes;
    fail(__FILE__, __LINE__, "newlib has used a heap of its own");
}
