/* Registers generated code, as a JIT does. libgcc sorts it at the next unwinding, in a block that
 * it allocates under its lock. */

#include <stdint.h>
#include <unistd.h>
#include <unwind.h>

#include "check.h"

enum { FUNCTIONS = 6000 };

void __register_frame(void *);

static char code[FUNCTIONS][16];

/* An .eh_frame section: one CIE, and an FDE for each function. */
static struct {
    unsigned char cie[16];
    struct { uint32_t length, to_cie; uint64_t start, size; } fdes[FUNCTIONS];
    uint32_t end;
} frames = {{12, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0x78, 16, 0x0c, 7, 8}};

static _Unwind_Reason_Code step(struct _Unwind_Context *context, void *data) { return _URC_NO_REASON; }

int main(void) {
    alarm(60);
    for (int at = 0; at < FUNCTIONS; at++) {
        frames.fdes[at].length = 20;
        frames.fdes[at].to_cie = (char *)&frames.fdes[at].to_cie - (char *)&frames;
        frames.fdes[at].start = (uintptr_t)code[at];
        frames.fdes[at].size = sizeof code[at];
    }
    __register_frame(&frames);
    _Unwind_Backtrace(step, NULL);
    CHECK(malloc(8 * MIB));
}
