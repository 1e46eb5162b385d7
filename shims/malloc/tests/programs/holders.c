/* Two functions hold known amounts at the peak, and one has let go before it. None does at exit. */

#include "check.h"

static void *index_pages[64], *rows[32 * KIB];

__attribute__((noinline)) static void warm_up(void) {
    for (int count = 0; count < 10; count++) free(malloc(16 * MIB));
}

__attribute__((noinline)) static void load_index(void) {
    for (size_t at = 0; at < 64; at++) CHECK((index_pages[at] = malloc(MIB)));
}

__attribute__((noinline)) static void read_rows(void) {
    for (size_t at = 0; at < 32 * KIB; at++) CHECK((rows[at] = calloc(1, 1020)));
}

int main(void) {
    warm_up();
    load_index();
    read_rows();
    for (size_t at = 0; at < 64; at++) free(index_pages[at]);
    for (size_t at = 0; at < 32 * KIB; at++) free(rows[at]);
}
