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

static heapledger_tracker *hog, *member, *doomed;
static volatile unsigned notices, searching;

static void count_notice(heapledger_tracker *victim) {
    CHECK(victim == hog);
    notices++;
}

static void search(void *unused) {
    (void)unused;
    searching++;
    CHECK(checkpoint_in(member) == HEAPLEDGER_OK);
    heapledger_cancel(doomed);
    searching--;
    for (;;) vTaskSuspend(NULL);
}

/* Starts a task that searches, and takes the processor back after so many instructions. */
static TaskHandle_t start_search(uint32_t after) {
    TaskHandle_t task;
    CHECK(xTaskCreate(search, "searcher", 2 * WORKER_STACK, NULL, WORKER_PRIORITY, &task) == pdPASS);
    sleep_for_instructions(after);
    return task;
}

/* Each round deletes the task a little later. In every other round a second search is under way. */
void check_deleted_search(void) {
    unsigned round = 0, cut_short = 0, told_twice = 0;
    heapledger_on_victim(count_notice);
    for (bool is_cut_short = true; is_cut_short || cut_short == 0;) {
        heapledger_tracker *group = child(heapledger_root(), "group", HEAPLEDGER_NONE);
        doomed = child(group, "doomed", HEAPLEDGER_NONE);
        heapledger_tracker *leaf = child(doomed, "leaf", HEAPLEDGER_NONE);
        hog = child(group, "hog", HEAPLEDGER_NONE);
        member = child(group, "member", HEAPLEDGER_NONE);
        CHECK(heapledger_charge(hog, 20000) == HEAPLEDGER_OK && heapledger_charge(leaf, 10) == HEAPLEDGER_OK);
        heapledger_set_limit(group, 19000);
        notices = searching = 0;

        TaskHandle_t first = start_search(200 + 20 * round), second = NULL;
        is_cut_short = searching > 0;
        if (round++ % 2 == 1) {
            vTaskSuspend(first);
            second = start_search(3000);
        }
        /* A search's handles are no reason to keep a tracker's blocks. */
        CHECK(heapledger_free_all(hog) == HEAPLEDGER_OK);
        vTaskDelete(first);
        if (second != NULL) {
            vTaskDelay(3);
            CHECK(searching == is_cut_short);
            vTaskDelete(second);
        }
        CHECK(checkpoint_in(member) == HEAPLEDGER_OK && notices > 0);
        CHECK(checkpoint_in(hog) == HEAPLEDGER_CANCELLED);
        cut_short += is_cut_short;
        told_twice += notices > 1;

        heapledger_credit(hog, 20000);
        heapledger_credit(leaf, 10);
        heapledger_tracker *all[] = {member, hog, leaf, doomed, group};
        for (int i = 0; i < 5; i++) heapledger_release(all[i]);
        check_all_are_released();
    }
    heapledger_on_victim(NULL);
    say("    %u searches were cut short, and %u victims were named again", cut_short, told_twice);
    CHECK(cut_short > 100);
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

void check_sleeping_victim(void) {
    heapledger_tracker *group = child(heapledger_root(), "group", HEAPLEDGER_NONE);
    heapledger_tracker *small = child(group, "small", HEAPLEDGER_NONE);
    sleeper = child(group, "sleeper", HEAPLEDGER_NONE);
    sleeping_task = spawn(sleeper, hoard_and_sleep, NULL);
    vTaskDelay(2);

    heapledger_on_victim(delete_victim);
    heapledger_set_limit(group, 4096);
    CHECK(checkpoint_in(small) == HEAPLEDGER_OK && sleeping_task == NULL && heapledger_used(group) == 0);
    heapledger_on_victim(NULL);

    heapledger_cancel(group);
    CHECK(checkpoint_in(small) == HEAPLEDGER_CANCELLED);
    heapledger_release(sleeper);
    heapledger_release(small);
    heapledger_release(group);
}
