/* Two functions hold 64 MiB each at the peak, and one has let go before it. With an argument, a
 * third then adds 1 MiB and all is kept to the end. Without, nothing is. */

#include "check.h"

static void *rows[4 * KIB], *index_pages[64];

__attribute__((noinline)) static void warm_up(void) {
    for (int count = 0; count < 10; count++) free(malloc(16 * MIB));
}

__attribute__((noinline)) static void read_rows(void) {
    for (size_t at = 0; at < 4 * KIB; at++) CHECK((rows[at] = calloc(16, KIB)));
}

__attribute__((noinline)) static void load_index(void) {
    for (size_t at = 0; at < 64; at++) CHECK((index_pages[at] = malloc(MIB)));
}

__attribute__((noinline)) static void summarise(void) { CHECK(malloc(MIB)); }

int main(int count, char **arguments) {
    warm_up();
    read_rows();
    load_index();
    if (count > 1) {
        summarise();
        return 0;
    }
    for (size_t at = 0; at < 4 * KIB; at++) free(rows[at]);
    for (size_t at = 0; at < 64; at++) free(index_pages[at]);
}
