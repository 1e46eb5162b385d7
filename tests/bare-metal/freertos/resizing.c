/* realloc, calloc and aligned blocks. */

#include <string.h>

#include "checks.h"

#define SLOTS 12

/* Resizes and replaces blocks at random. Each is filled to its usable size, with its slot's number. */
static void churn(void *unused) {
    (void)unused;
    uint8_t *blocks[SLOTS] = {0};
    size_t spare = xPortGetFreeHeapSize();
    uint32_t random = 1;
    for (int round = 0; round < 3000; round++) {
        random = random * 1664525 + 1013904223;
        size_t slot = (random >> 8) % SLOTS, size = (random >> 12) % 300, align = 1u << (random >> 28) % 10;
        size_t kept = heapledger_usable_size(blocks[slot]);
        if (round % 3 == 0) {
            heapledger_free(blocks[slot]);
            blocks[slot] = heapledger_aligned_alloc(align, size);
            CHECK((uintptr_t)blocks[slot] % align == 0);
            kept = 0;
        } else {
            blocks[slot] = heapledger_realloc(blocks[slot], size);
        }
        size_t usable = heapledger_usable_size(blocks[slot]);
        CHECK(usable >= size && usable < size + 32 && (size == 0) == (blocks[slot] == NULL));
        for (size_t i = 0; i < kept && i < size; i++) CHECK(blocks[slot][i] == slot);
        if (size != 0) memset(blocks[slot], slot, usable);
        CHECK(heapledger_used(heapledger_current()) == spare - xPortGetFreeHeapSize());
    }
    for (int i = 0; i < SLOTS; i++) heapledger_free(blocks[i]);
}

static void resize_at_limit(void *foreign) {
    heapledger_tracker *own = heapledger_current();
    char *block = heapledger_calloc(10, 100);
    CHECK(block[0] == 0 && block[999] == 0);
    CHECK(!heapledger_calloc(SIZE_MAX / 2 + 2, 2) && !heapledger_aligned_alloc(24, 8));
    CHECK(!heapledger_aligned_alloc(1u << 31, 8) && !heapledger_aligned_alloc(64, SIZE_MAX));
    heapledger_set_limit(own, 0);
    CHECK(!heapledger_realloc(block, 2000) && !heapledger_realloc(block, SIZE_MAX));
    CHECK(heapledger_realloc(block, 100) == block && heapledger_used(own) < 150);
    heapledger_free(block);

    CHECK(heapledger_realloc(foreign, 100) == foreign && heapledger_used(own) == 0);
    heapledger_set_limit(own, 1024);
    foreign = heapledger_realloc(foreign, 500);
    CHECK(heapledger_used(own) > 500);
    heapledger_free(foreign);
}

void check_resizing(void) {
    heapledger_tracker *tracker = child(heapledger_root(), "resizer", 16384);
    heapledger_call(tracker, churn, NULL);
    heapledger_call(tracker, resize_at_limit, pvPortMalloc(300));
    heapledger_release(tracker);
}
