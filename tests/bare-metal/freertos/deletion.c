/* Tasks that are deleted without warning. */

#include "checks.h"
#include "heapledger_port.h"

#define DELETIONS 1000
#define LISTED 64

/* The blocks that were allocated while `listing` was set, and are live. The heap's trace hooks keep
 * the list, so it has a block whose pointer died with its task. */
static void *live[LISTED];
static bool listing;

static void replace_in_list(void *old, void *new) {
    for (int i = 0; i < LISTED; i++) {
        if (live[i] == old) {
            live[i] = new;
            return;
        }
    }
}

void note_malloc(void *block) {
    if (listing) replace_in_list(NULL, block);
}

void note_free(void *block) {
    if (listing) replace_in_list(block, NULL);
}

static void count_block(const heapledger_block *block, void *count) {
    (void)block;
    ++*(unsigned *)count;
}

static void use_everything(void *unused) {
    (void)unused;
    heapledger_row row;
    void *block = pvPortMalloc(500);
    CHECK(block != NULL && pvPortMalloc(5000) == NULL);
    CHECK(heapledger_checkpoint() == HEAPLEDGER_OK && heapledger_read_row(1, &row));
    unsigned blocks = 0;
    heapledger_each_block(heapledger_current(), 0, count_block, &blocks);
    CHECK(blocks > 0);
    vPortFree(block);
}

static heapledger_tracker *inner, *innermost;

static void nest(void *unused) {
    use_everything(unused);
    heapledger_call(innermost, use_everything, NULL);
}

static void work(void *unused) {
    for (;;) {
        heapledger_call(inner, nest, NULL);
        use_everything(unused);
    }
}

static void take_whole_limit(void *unused) {
    (void)unused;
    void *block = pvPortMalloc(8192 - heapledger_port_most_cost(ORIGIN_BYTES));
    CHECK(block != NULL);
    vPortFree(block);
}

void check_deletion(void) {
    heapledger_tracker *app = child(heapledger_root(), "app", 8192);
    size_t spare = xPortGetFreeHeapSize();
    unsigned with_blocks = 0, in_innermost = 0;
    uint32_t random = 1;
    for (int round = 0; round < DELETIONS; round++) {
        heapledger_tracker *worker = child(app, "worker", 4096);
        inner = child(worker, "inner", HEAPLEDGER_NONE);
        innermost = child(app, "innermost", 4096);
        TaskHandle_t task = spawn(worker, work, NULL);
        listing = true;
        random = random * 1664525 + 1013904223;
        sleep_for_instructions(200 + (random >> 8) % 20000);
        vTaskDelete(task);

        in_innermost += heapledger_used(innermost) > 0;
        heapledger_release(worker);
        heapledger_release(inner);
        heapledger_release(innermost);
        /* What is still charged is exactly what the task really had of the heap. */
        CHECK(heapledger_used(app) == spare - xPortGetFreeHeapSize());
        with_blocks += heapledger_used(app) > 0;
        for (int i = 0; i < LISTED; i++) vPortFree(live[i]);
        listing = false;
        CHECK(heapledger_used(app) == 0);
    }
    say("    of %u deletions, %u left a block, and %u of those were two scopes deep", DELETIONS,
        with_blocks, in_innermost);
    CHECK(with_blocks < DELETIONS && in_innermost > DELETIONS / 10);

    /* A lost reservation would be missing from the limit. */
    heapledger_call(app, take_whole_limit, NULL);
    /* A lost slot would be missing from the table, which also has the root and `app`. */
    heapledger_tracker *all[TABLE - 2];
    for (int i = 0; i < TABLE - 2; i++) all[i] = child(app, "spare", 0);
    for (int i = 0; i < TABLE - 2; i++) heapledger_release(all[i]);
    heapledger_release(app);
}

static heapledger_tracker *sleeper;
static TaskHandle_t sleeping_task;
static void *hoard;

static void hoard_and_sleep(void *unused) {
    (void)unused;
    hoard = pvPortMalloc(6000);
    for (;;) vTaskSuspend(NULL);
}

static void delete_victim(heapledger_tracker *victim) {
    CHECK(victim == sleeper && sleeping_task != NULL);
    vTaskDelete(sleeping_task);
    vPortFree(hoard);
    sleeping_task = NULL;
}

static void pass_checkpoint(void *status) { *(heapledger_status *)status = heapledger_checkpoint(); }

void check_sleeping_victim(void) {
    heapledger_tracker *group = child(heapledger_root(), "group", HEAPLEDGER_NONE);
    heapledger_tracker *small = child(group, "small", HEAPLEDGER_NONE);
    sleeper = child(group, "sleeper", HEAPLEDGER_NONE);
    sleeping_task = spawn(sleeper, hoard_and_sleep, NULL);
    vTaskDelay(2);

    heapledger_status status;
    heapledger_on_victim(delete_victim);
    heapledger_set_limit(group, 4096);
    heapledger_call(small, pass_checkpoint, &status);
    CHECK(status == HEAPLEDGER_OK && sleeping_task == NULL && heapledger_used(group) == 0);
    heapledger_on_victim(NULL);

    heapledger_cancel(group);
    heapledger_call(small, pass_checkpoint, &status);
    CHECK(status == HEAPLEDGER_CANCELLED);
    heapledger_release(sleeper);
    heapledger_release(small);
    heapledger_release(group);
}
