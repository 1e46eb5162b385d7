/* The instructions and the stack of each call, in a tracker two levels below the root. */

#include "checks.h"

#define PAINT 0xdeadbeef
#define PAINTED_WORDS 512

void *heapledger_uncounted_malloc(size_t size);
void heapledger_uncounted_free(void *block);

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
static void bare_pair(void) { heapledger_uncounted_free(heapledger_uncounted_malloc(64)); }
static void pair(void) { vPortFree(pvPortMalloc(64)); }
static void refused(void) { pvPortMalloc(5000); }
static void checkpoint(void) { heapledger_checkpoint(); }

static struct cost measure(const char *name, void (*call)(void)) {
    struct cost cost = raw_cost(call);
    cost.instructions -= raw_cost(nothing).instructions;
    say("    %s: %u instructions, %u bytes of stack", name, cost.instructions, cost.stack);
    return cost;
}

static void measure_all(void *app) {
    measure("a pair on the bare heap", bare_pair);
    measure("a pair", pair);
    measure("a checkpoint", checkpoint);
    CHECK(pvPortMalloc(5000) == NULL);
    struct cost cost = measure("a refused malloc", refused);
    CHECK(cost.instructions <= 400 && cost.stack <= 160);
    void *block = pvPortMalloc(64);
    heapledger_set_limit(app, 0);
    measure("a checkpoint that chooses a victim, and fails", checkpoint);
    CHECK(heapledger_checkpoint() == HEAPLEDGER_CANCELLED);
    vPortFree(block);
}

void check_costs(void) {
    /* The outer limit is the one that refuses, which takes longer. */
    heapledger_tracker *app = child(heapledger_root(), "app", 4096);
    heapledger_tracker *task = child(app, "task", 8192);
    heapledger_call(task, measure_all, app);
    heapledger_release(task);
    heapledger_release(app);
}
