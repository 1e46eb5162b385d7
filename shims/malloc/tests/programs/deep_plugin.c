/* A plug-in that frees what glibc allocated, and asks for more than its limit. */

#include <string.h>

#include "check.h"

__attribute__((constructor)) static void on_load(void) {
    free(realloc(strdup("a name"), 100));
    CHECK(!malloc(96 * MIB) && !calloc(96, MIB));
}
