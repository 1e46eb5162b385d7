/* The instructions and the stack of each call, in a tracker two levels below the root, and beside a pool. */

#include "checks.h"

#define PAINT 0xdeadbeef
#define PAINTED_WORDS 512

/* pool.c */
void *pool_malloc(size_t size);
void pool_free(void *block);
void pool_reset(void);

struct cost {
    uint32_t instructions, stack;
};

/* It starts just after a tick, so that no interrupt falls within the call. */
static __attribute__((noinline)) struct cost raw_cost(void (*call)(void)) {
    volatile uint32_t *top, *word;
    __asm volatile("mov %0, sp" : "=r"(top));
    vTaskDelay(1);
    for (word = top - PAINTED_WORDS; word < top; word++) *word = PAINT;
    uint32_t start = instructions();
    call();
    uint32_t spent = instructions() - start;
    for (word = top - PAINTED_WORDS; *word == PAINT; word++) continue;
    return (struct cost){spent, (top - word) * sizeof *word};
}

static void nothing(void) {}
static void bare_pair(void) { pool_free(pool_malloc(64)); }
static void pair(void) { vPortFree(pvPortMalloc(64)); }
static void refused(void) { pvPortMalloc(5000); }
static heapledger_row row;
static void read_row(void) { heapledger_read_row(1, &row); }
static void checkpoint(void) { heapledger_checkpoint(); }

static struct cost measure(const char *name, void (*call)(void)) {
    struct cost cost = raw_cost(call);
    cost.instructions -= raw_cost(nothing).instructions;
    say("    %s: %u instructions, %u bytes of stack", name, cost.instructions, cost.stack);
    return cost;
}

/* A pool of equal blocks that only one task uses, and that so needs no lock. */
static void *spare_blocks;

static __attribute__((noinline)) void *take_block(void) {
    void **block = spare_blocks;
    if (block != NULL) spare_blocks = *block;
    return block;
}

static __attribute__((noinline)) void give_block(void *block) {
    *(void **)block = spare_blocks;
    spare_blocks = block;
}

static void block_pool_pair(void) { give_block(take_block()); }

static heapledger_tracker *app, *task;

static void free_all(void) { CHECK(heapledger_free_all(task) == HEAPLEDGER_OK); }

static void measure_calls(void *unused) {
    (void)unused;
    static void *only_block[64 / sizeof(void *)];
    give_block(only_block);
    measure("a pair on a pool of equal blocks", block_pool_pair);
    bare_pair();
    pair();
    uint32_t bare = measure("a pair on plain heap_4", bare_pair).instructions;
    CHECK(measure("a pair", pair).instructions <= bare + 285);
    measure("a checkpoint", checkpoint);
    CHECK(heapledger_read_row(0, &row));
    measure("the next row", read_row);
    CHECK(pvPortMalloc(5000) == NULL);
    struct cost cost = measure("a refused malloc", refused);
    CHECK(cost.instructions <= 400 && cost.stack <= 160);
    heapledger_set_limit(heapledger_root(), configTOTAL_HEAP_SIZE);
    CHECK(heapledger_set_minimum(task, 32) == HEAPLEDGER_OK);
    measure("a pair, once a minimum has been set", pair);
    CHECK(heapledger_set_minimum(task, 0) == HEAPLEDGER_OK);
    heapledger_set_limit(heapledger_root(), HEAPLEDGER_NONE);
}

static void measure_victim(void *unused) {
    (void)unused;
    void *block = pvPortMalloc(64);
    heapledger_set_limit(app, 0);
    measure("a checkpoint that chooses a victim, and fails", checkpoint);
    CHECK(heapledger_checkpoint() == HEAPLEDGER_CANCELLED);
    vPortFree(block);
}

/* Four tasks keep one block each, and take turns to need 40 more. A pool must be as large as its task's peak. */
static void compare_headroom(void) {
    heapledger_tracker *group = child(heapledger_root(), "group", HEAPLEDGER_NONE), *members[4];
    void *kept[4], *burst[40];
    size_t sum_of_peaks = 0;
    for (int i = 0; i < 4; i++) kept[i] = malloc_in(members[i] = child(group, "member", 8192), 64);
    for (int i = 0; i < 4; i++) {
        for (int j = 0; j < 40; j++) burst[j] = malloc_in(members[i], 64);
        sum_of_peaks += heapledger_used(members[i]);
        for (int j = 0; j < 40; j++) vPortFree(burst[j]);
    }
    say("    four tasks that burst in turn: %u bytes together, and %u in pools",
        row_named("group").peak, sum_of_peaks);
    CHECK(row_named("group").peak < sum_of_peaks / 3);
    for (int i = 0; i < 4; i++) vPortFree(kept[i]), heapledger_release(members[i]);
    heapledger_release(group);
}

void check_costs(void) {
    /* The outer limit is the one that refuses, which takes longer. */
    app = child(heapledger_root(), "app", 4096);
    task = child(app, "task", 8192);
    heapledger_call(task, measure_calls, NULL);
    for (int i = 0; i < 10; i++) CHECK(malloc_in(task, 64) != NULL && pool_malloc(64) != NULL);
    measure("taking back a pool", pool_reset);
    measure("taking back 10 blocks", free_all);
    heapledger_call(task, measure_victim, NULL);
    heapledger_release(task);
    heapledger_release(app);
    compare_headroom();
}
