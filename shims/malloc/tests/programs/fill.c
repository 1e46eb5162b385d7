/* Takes blocks of 64 KiB until it is refused or has 1,000, and prints how many it got. */

#include <errno.h>

#include "check.h"

int main(void) {
    static void *blocks[1000];
    int taken = 0;
    while (taken < 1000 && (blocks[taken] = malloc(64 * KIB))) taken++;
    CHECK(taken == 1000 || errno == ENOMEM);
    for (int at = 0; at < taken; at++) free(blocks[at]);
    printf("%d\n", taken);
}
