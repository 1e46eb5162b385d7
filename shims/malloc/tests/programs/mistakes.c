/* mistakes WHICH SIZE: makes a mistake with a block of that size. */

#include <string.h>

#include "check.h"

static char *volatile blocks[64];
static _Alignas(16) char not_of_the_heap[64];

int main(int count, char **arguments) {
    CHECK(count == 3);
    const char *which = arguments[1];
    size_t size = atoi(arguments[2]);
    for (int at = 0; at < 64; at++) blocks[at] = calloc(1, size);
    if (!strcmp(which, "static")) free(not_of_the_heap + 16);
    if (!strcmp(which, "unaligned")) free(blocks[0] + 1);
    if (!strcmp(which, "inside")) free(blocks[0] + 16);
    if (!strcmp(which, "moved")) blocks[2] = realloc(blocks[1], 64 * size + 64), free(blocks[1]);
    free(blocks[0]);
    if (!strcmp(which, "twice")) free(blocks[0]);
    if (!strcmp(which, "realloc")) blocks[0] = realloc(blocks[0], size);
    if (!strcmp(which, "destructor")) --*(int *)blocks[0], free(blocks[0]);
    if (!strcmp(which, "later")) {
        for (int at = 2; at < 64; at += 2) free(blocks[at]);
        free(blocks[0]);
    }
    if (!strcmp(which, "write")) {
        free(blocks[1]);
        memset(blocks[1], 'x', size);
        for (int at = 0; at < 8; at++) blocks[at] = memset(malloc(size), at, size);
        for (int at = 0; at < 8; at++) CHECK(blocks[at][0] == at);
    }
    if (!strcmp(which, "none")) {
        /* Blocks are reused, aligned and resized without being written, and keep what they hold. */
        for (unsigned step = 0, random = 1; step < 200000; step++) {
            random = random * 1664525 + 1013904223;
            size_t at = 1 + (random >> 24) % 63, bytes = 1 + (random >> 8) % size;
            char head[16];
            if (step % 3 == 0) free(blocks[at]), blocks[at] = aligned_alloc(8 << step % 7, bytes);
            size_t kept = bytes < 12 ? bytes : 12;
            memcpy(head, blocks[at], kept);
            if (step % 2) CHECK(!memcmp(head, blocks[at] = realloc(blocks[at], bytes), kept));
        }
    }
}
