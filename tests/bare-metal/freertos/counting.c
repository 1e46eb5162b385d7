/* Who is charged, and how much. */

#include <string.h>

#include "checks.h"
#include "queue.h"

#define BLOCKS 2000

/* The heap beneath the ledger. */
void *heapledger_uncounted_malloc(size_t size);
void heapledger_uncounted_free(void *block);

static void produce(void *queue) {
    for (unsigned sent = 0; sent < BLOCKS;) {
        void *block = pvPortMalloc(1 + sent * 37 % 200);
        if (block == NULL) {
            taskYIELD();
        } else {
            sent += xQueueSend(queue, &block, portMAX_DELAY);
        }
    }
    finish();
}

static void consume(void *queue) {
    size_t own = heapledger_used(heapledger_current());
    for (unsigned i = 0; i < 2 * BLOCKS; i++) {
        void *block;
        xQueueReceive(queue, &block, portMAX_DELAY);
        vPortFree(block);
    }
    CHECK(heapledger_used(heapledger_current()) == own);
    finish();
}

void check_blocks_across_tasks(void) {
    QueueHandle_t queue = xQueueCreate(16, sizeof(void *));
    heapledger_tracker *trackers[3];
    for (int i = 0; i < 3; i++) {
        trackers[i] = child(heapledger_root(), "task", 2048);
        spawn(trackers[i], i < 2 ? produce : consume, queue);
    }
    join(3);
    unsigned refusals = 0;
    heapledger_row row;
    for (size_t i = 1; heapledger_read_row(i, &row); i++) {
        if (row.dropped) continue;
        CHECK(memcmp(row.name, "task", 5) == 0 && row.depth == 1);
        CHECK(row.used == 0 && row.peak > WORKER_STACK * 4 && row.peak <= 2048 && row.limit == 2048);
        refusals += row.refusals;
    }
    CHECK(refusals > 0);
    for (int i = 0; i < 3; i++) heapledger_release(trackers[i]);
    vQueueDelete(queue);
}

/* Takes blocks of one size until it is refused, and chains them through their first word. */
static void **fill(size_t size) {
    void **chain = NULL, **block;
    while ((block = pvPortMalloc(size)) != NULL) {
        *block = chain;
        chain = block;
    }
    return chain;
}

static void free_chain(void **chain) {
    while (chain != NULL) {
        void **next = *chain;
        vPortFree(chain);
        chain = next;
    }
}

static void fill_with_each_size(void *spare_before) {
    for (size_t size = 4; size <= 1024; size += size / 2) {
        void **chain = fill(size);
        size_t taken = *(size_t *)spare_before - xPortGetFreeHeapSize();
        CHECK(taken == heapledger_used(heapledger_current()));
        CHECK(taken <= 4096 && taken + size + ORIGIN_BYTES + 32 > 4096);
        free_chain(chain);
    }
    finish();
}

void check_limit_bounds_the_heap(void) {
    /* Holes of many sizes, so that some blocks get a remainder that they did not ask for. */
    void *blocks[64];
    for (int i = 0; i < 64; i++) blocks[i] = pvPortMalloc(8 + i * 3);
    for (int i = 0; i < 64; i += 2) vPortFree(blocks[i]);
    heapledger_tracker *tracker = child(heapledger_root(), "small", 4096);
    size_t spare = xPortGetFreeHeapSize();
    spawn(tracker, fill_with_each_size, &spare);
    join(1);
    heapledger_release(tracker);
    for (int i = 1; i < 64; i += 2) vPortFree(blocks[i]);

    spare = xPortGetFreeHeapSize();
    void *bare = heapledger_uncounted_malloc(64 + ORIGIN_BYTES);
    size_t spare_with_block = xPortGetFreeHeapSize();
    heapledger_uncounted_free(bare);
    size_t used = heapledger_used(heapledger_root());
    char *counted = pvPortCalloc(8, 8);
    CHECK(counted[0] == 0 && xPortGetFreeHeapSize() == spare_with_block);
    CHECK(heapledger_used(heapledger_root()) - used == spare - spare_with_block);
    vPortFree(counted);
}

static void fill_and_free(void *limit) {
    void **chain = fill(100);
    CHECK(chain != NULL && heapledger_used(heapledger_current()) <= (size_t)limit);
    free_chain(chain);
}

void check_bad_input(void) {
    static const char LONG[] = "0123456789012345678901234567890123456789012345678901234567890123.";
    heapledger_tracker *root = heapledger_root(), *made = root;
    CHECK(heapledger_child(NULL, "a", 1, &made) == HEAPLEDGER_NULL_ARGUMENT && made == NULL);
    CHECK(heapledger_child(root, NULL, 1, &made) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_child(root, "a", 1, NULL) == HEAPLEDGER_NULL_ARGUMENT);
    static const char *const NOT_UTF8[] = {"\xff", "\x80", "\xc3", "\xc3z", "\xc1\xbf", "\xe0\x9f\xbf",
                                           "\xed\xa0\x80", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80"};
    for (size_t i = 0; i < sizeof NOT_UTF8 / sizeof *NOT_UTF8; i++) {
        CHECK(heapledger_child(root, NOT_UTF8[i], 1, &made) == HEAPLEDGER_BAD_NAME);
    }
    heapledger_release(child(root, "\xc2\x80\xe0\xa0\x80\xef\xbf\xbf\xf4\x8f\xbf\xbf", 1));
    CHECK(heapledger_child(root, LONG, 1, &made) == HEAPLEDGER_BAD_NAME);
    CHECK(heapledger_call(NULL, fill_and_free, NULL) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_task_create(NULL, produce, "", WORKER_STACK, NULL, 1, NULL) != pdPASS);
    CHECK(heapledger_used(NULL) == 0 && !heapledger_read_row(0, NULL));
    CHECK(heapledger_hand_over(NULL, root) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_free_all(NULL) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_charge(NULL, 1) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_set_minimum(NULL, 1) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_each_block(root, 0, NULL, NULL) == HEAPLEDGER_NULL_ARGUMENT);
    CHECK(heapledger_print_blocks(NULL, 0, to_console, NULL) == HEAPLEDGER_NULL_ARGUMENT);
    heapledger_print(NULL, NULL);
    heapledger_release(NULL);
    heapledger_release(root);
    vPortFree(NULL);
    CHECK(!pvPortMalloc(0) && !pvPortMalloc(SIZE_MAX) && !pvPortMalloc(PTRDIFF_MAX));
    CHECK(!pvPortMalloc(configTOTAL_HEAP_SIZE) && !pvPortCalloc(SIZE_MAX / 2, 4));

    heapledger_tracker *group = child(root, LONG + 1, 1000), *members[TABLE];
    heapledger_row row;
    CHECK(heapledger_read_row(1, &row) && memcmp(row.name, LONG + 1, 65) == 0);
    CHECK(heapledger_task_create(group, produce, "", WORKER_STACK, NULL, 1, NULL) != pdPASS);
    for (int i = 0; i < TABLE - 2; i++) members[i] = child(group, "member", HEAPLEDGER_NONE);
    CHECK(heapledger_child(group, "one more", 100, &made) == HEAPLEDGER_TABLE_FULL);
    CHECK(heapledger_call(group, fill_and_free, (void *)1000) == HEAPLEDGER_OK);
    for (int i = 0; i < TABLE - 2; i++) heapledger_release(members[i]);
    heapledger_release(group);
}

/* Writes a NUL one byte past a block, where a trailer would be. If the size leaves no padding, that
 * byte is in the header of the next block, which the heap expects to be 0 there. */
static void overrun(void *unused) {
    (void)unused;
    for (size_t size = 1; size <= 64; size++) {
        char *first = pvPortMalloc(size), *second = pvPortMalloc(size);
        ((volatile char *)first)[size] = 0;
        vPortFree(second);
        vPortFree(first);
    }
}

void check_overruns(void) {
    heapledger_tracker *text = child(heapledger_root(), "text", 1024);
    heapledger_tracker *bystander = child(heapledger_root(), "bystander", 1024);
    heapledger_call(text, overrun, NULL);
    CHECK(heapledger_used(text) == 0 && heapledger_used(bystander) == 0);
    heapledger_call(bystander, fill_and_free, (void *)1024);
    heapledger_release(text);
    heapledger_release(bystander);
}
