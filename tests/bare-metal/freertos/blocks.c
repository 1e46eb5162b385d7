/* Listing a tracker's blocks, handing them on, and freeing them all. */

#include "checks.h"
#include "queue.h"

#define MESSAGES 64
#define RESTARTS 1000

static void produce(void *queue) {
    for (int i = 0; i < MESSAGES; i++) {
        void *message = pvPortMalloc(40); /* The leak is allocated here. */
        CHECK(message != NULL);
        xQueueSend(queue, &message, portMAX_DELAY);
    }
    finish();
}

/* Forgets to free one message in eight. */
static void consume(void *queue) {
    for (int i = 0; i < MESSAGES; i++) {
        void *message;
        xQueueReceive(queue, &message, portMAX_DELAY);
        CHECK(heapledger_hand_over(message, heapledger_current()) == HEAPLEDGER_OK);
        if (i % 8 != 0) vPortFree(message);
    }
    finish();
}

static void count(const heapledger_block *block, void *blocks) {
    CHECK(xTaskGetSchedulerState() == taskSCHEDULER_RUNNING);
    CHECK(block->size == heapledger_usable_size(block->address));
    ++*(unsigned *)blocks;
}

static unsigned blocks_of(const heapledger_tracker *tracker, uint32_t since) {
    unsigned blocks = 0;
    CHECK(heapledger_each_block(tracker, since, count, &blocks) == HEAPLEDGER_OK);
    return blocks;
}

void check_leak_is_named(void) {
    QueueHandle_t queue = xQueueCreate(4, sizeof(void *));
    heapledger_tracker *app = child(heapledger_root(), "app", 8192);
    heapledger_tracker *producer = child(app, "producer", 4096), *consumer = child(app, "consumer", 4096);
    CHECK(malloc_in(app, 100) != NULL);
    uint32_t mark = 0;
#ifdef HEAPLEDGER_ORIGINS
    mark = heapledger_mark();
#endif
    spawn(producer, produce, queue);
    spawn(consumer, consume, queue);
    join(2);
    CHECK(heapledger_used(producer) == 0 && blocks_of(consumer, 0) == MESSAGES / 8);
    CHECK(blocks_of(app, 0) == MESSAGES / 8 + 1);
#ifdef HEAPLEDGER_ORIGINS
    CHECK(blocks_of(app, mark) == MESSAGES / 8 && blocks_of(app, heapledger_mark()) == 0);
    heapledger_print(to_console, NULL);
    CHECK(heapledger_print_blocks(app, mark, to_console, NULL) == HEAPLEDGER_OK);
#endif
    (void)mark;
    CHECK(heapledger_free_all(app) == HEAPLEDGER_OK);
    heapledger_release(producer);
    heapledger_release(consumer);
    heapledger_release(app);
    vQueueDelete(queue);
}

void check_hand_over(void) {
    heapledger_tracker *group = child(heapledger_root(), "group", HEAPLEDGER_NONE);
    heapledger_tracker *from = child(group, "from", 1024), *to = child(group, "to", 1024);
    void *block = malloc_in(from, 500);
    size_t cost = heapledger_used(from);
    heapledger_set_limit(group, cost);
    heapledger_set_limit(to, cost - 1);
    CHECK(heapledger_hand_over(block, to) == HEAPLEDGER_OVER_LIMIT);
    CHECK(heapledger_used(from) == cost && row_named("to").peak == 0 && row_named("to").refusals == 1);
    heapledger_set_limit(to, cost);
    CHECK(heapledger_hand_over(block, to) == HEAPLEDGER_OK && heapledger_hand_over(block, to) == HEAPLEDGER_OK);
    CHECK(heapledger_used(from) == 0 && heapledger_used(to) == cost && row_named("group").peak == cost);
    CHECK(heapledger_free_all(from) == HEAPLEDGER_OK && heapledger_used(to) == cost);
    vPortFree(block);
    heapledger_release(from);
    heapledger_release(to);
    heapledger_release(group);
}

static void leak(void *seed) {
    for (uint32_t random = (uint32_t)seed;; random = random * 1664525 + 1013904223) {
        void *block = pvPortMalloc(1 + (random >> 24));
        if (random & 0x100) vPortFree(block);
    }
}

void check_restarts(void) {
    heapledger_tracker *bystander = child(heapledger_root(), "bystander", 1024);
    char *kept = malloc_in(bystander, 64);
    *kept = 42;
    size_t spare = xPortGetFreeHeapSize(), leaked = 0;
    for (uint32_t round = 0; round < RESTARTS; round++) {
        heapledger_tracker *leaky = child(heapledger_root(), "leaky", 4096);
        TaskHandle_t task = spawn(leaky, leak, (void *)round);
        sleep_for_instructions(2000 + round * 7);
        if (round % 100 == 0) CHECK(heapledger_free_all(leaky) == HEAPLEDGER_IN_USE);
        vTaskDelete(task);
        leaked += heapledger_used(leaky);
        CHECK(heapledger_free_all(leaky) == HEAPLEDGER_OK && heapledger_used(leaky) == 0);
        heapledger_release(leaky);
    }
    say("    %u bytes were leaked and taken back; %u were free before, and %u are now", leaked, spare,
        xPortGetFreeHeapSize());
    CHECK(leaked > 100 * RESTARTS && xPortGetFreeHeapSize() == spare && *kept == 42);
    CHECK(heapledger_free_all(heapledger_root()) == HEAPLEDGER_IN_USE);
    vPortFree(kept);
    heapledger_release(bystander);
}

#define PAIRS 60
static char *lasting[PAIRS], *passing[PAIRS];

/* Frees the block that the walk would come to next, so that it merges with its neighbours or is reused. */
static void disturb(const heapledger_block *block, void *unused) {
    (void)unused;
    for (int i = 0; i < PAIRS; i++) {
        if (block->address == lasting[i]) {
            ++*lasting[i];
            vPortFree(passing[i]);
            passing[i] = i % 2 ? pvPortCalloc(1, 8) : NULL;
        }
    }
}

void check_walk_beside_frees(void) {
    for (int i = 0; i < PAIRS; i++) {
        lasting[i] = pvPortCalloc(1, 24);
        passing[i] = pvPortCalloc(1, 24 + i);
    }
    CHECK(heapledger_each_block(heapledger_root(), 0, disturb, NULL) == HEAPLEDGER_OK);
    for (int i = 0; i < PAIRS; i++) {
        CHECK(*lasting[i] == 1);
        vPortFree(lasting[i]);
        vPortFree(passing[i]);
    }
}

void check_leftovers(void) {
    heapledger_tracker *app = child(heapledger_root(), "app", HEAPLEDGER_NONE);
    heapledger_tracker *pool = child(app, "pool", HEAPLEDGER_NONE), *large = child(app, "large", 8192);
    CHECK(heapledger_charge(pool, 1) == HEAPLEDGER_OK && malloc_in(large, 4000) != NULL);
    heapledger_release(pool);
    heapledger_release(large);
    size_t spare = xPortGetFreeHeapSize(), used = heapledger_used(app);
    for (int round = 0; round < 10 * TABLE; round++) {
        heapledger_tracker *task = child(app, "task", 1024), *inner = child(task, "inner", 1024);
        CHECK(malloc_in(round % 2 ? task : inner, 8) != NULL);
        heapledger_release(inner);
        heapledger_release(task);
        heapledger_release(child(app, "empty", 0));
    }
    CHECK(heapledger_used(app) - used == spare - xPortGetFreeHeapSize());
    CHECK(row_named("large").dropped && row_named("large").used >= 4000 && row_named("pool").used == 1);
    heapledger_credit(pool, 1);
    CHECK(heapledger_free_all(app) == HEAPLEDGER_OK);
    heapledger_release(app);
}
