/* mallinfo2 sees 160 MiB come and go, and malloc_trim gives them back to the kernel. */

#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

#ifndef __GLIBC__
struct mallinfo2 { size_t arena, unused[6], uordblks, fordblks, keepcost; } mallinfo2(void);
int malloc_trim(size_t), malloc_info(int, FILE *);
#endif

enum { BLOCKS = 40000 };

static size_t resident(void) {
    size_t pages;
    FILE *statm = fopen("/proc/self/statm", "r");
    CHECK(fscanf(statm, "%*u %zu", &pages) == 1 && fclose(statm) == 0);
    return pages * getpagesize();
}

int main(void) {
    static char *blocks[BLOCKS];
    size_t at_start = resident(), used_at_start = mallinfo2().uordblks;
    for (int at = 0; at < BLOCKS; at++) memset(blocks[at] = malloc(4000), 1, 4000);
    struct mallinfo2 full = mallinfo2();
    CHECK(full.uordblks - used_at_start >= BLOCKS * 4000 && full.uordblks < BLOCKS * 4200);
    CHECK(full.arena == full.uordblks + full.fordblks && resident() > 150 * MIB);
    char xml[256] = "";
    size_t held;
    FILE *stream = fmemopen(xml, sizeof xml, "w");
    CHECK(malloc_info(0, stream) == 0 && fclose(stream) == 0);
    CHECK(sscanf(strstr(xml, "current"), "current\" size=\"%zu", &held) == 1 && held > 150 * MIB);
    for (int at = 1; at < BLOCKS; at++) free(blocks[at]);
    CHECK(mallinfo2().uordblks < used_at_start + 2 * MIB);
    malloc_trim(0);
    printf("%zu KiB stay resident\n", (resident() - at_start) / KIB);
    CHECK(resident() < at_start + 16 * MIB && mallinfo2().fordblks < 2 * MIB);
}
