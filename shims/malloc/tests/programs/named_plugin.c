/* A plug-in with the same code at the same addresses, whatever HOLDER names its function. */

#include "check.h"

__attribute__((noinline)) static void HOLDER(size_t bytes) { CHECK(malloc(bytes)); }

void hold(size_t bytes) {
    HOLDER(bytes);
    CHECK(bytes > 0);
}
