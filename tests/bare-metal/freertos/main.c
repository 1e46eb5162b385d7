/* Boots FreeRTOS and checks the ledger from C. A failed check ends QEMU with status 1. */

#include <string.h>

#include "checks.h"

static const struct {
    const char *name;
    void (*run)(void);
} CHECKS[] = {
#ifdef MEASURES
    /* It comes first, since the first minimum that is set adds to the cost of every later call. */
    {"a pair and a refusal are cheap", check_costs},
#endif
    {"blocks are credited to their owners, whichever task frees them", check_blocks_across_tasks},
    {"a limit bounds the real heap, and blocks keep their size", check_limit_bounds_the_heap},
    {"bad input is named, and a full table keeps the group's limit", check_bad_input},
    {"a write past a block's end harms no other tracker", check_overruns},
    {"a task that is deleted anywhere loses no slot or reservation", check_deletion},
    {"a consumer's leak is listed under the consumer", check_leak_is_named},
    {"a block is handed on only if it fits", check_hand_over},
    {"a leaking task is restarted 1,000 times, and nothing is lost", check_restarts},
    {"a walk sees each lasting block once, while others come and go", check_walk_beside_frees},
    {"blocks that outlive their trackers never fill the table", check_leftovers},
    {"blocks are resized, zeroed and aligned, and counted to the byte", check_resizing},
    {"raw charges count towards limits", check_raw_charges},
    {"no tracker takes what another was promised", check_minimums},
    {"refusals and failures are heard of with no lock held, and counted", check_failures},
    {"one call prints the tree", check_printing},
#ifdef TIMES_LOCK
    {"no call holds the lock for longer with more trackers or blocks", check_lock_times},
#endif
    {"a task that is deleted in a search loses no slot or victim", check_deleted_search},
    {"a victim that is asleep is named, and deleted", check_sleeping_victim},
};

static volatile unsigned finished;

heapledger_tracker *child(const heapledger_tracker *parent, const char *name, size_t limit) {
    heapledger_tracker *tracker;
    CHECK(heapledger_child(parent, name, limit, &tracker) == HEAPLEDGER_OK);
    return tracker;
}

TaskHandle_t spawn(const heapledger_tracker *tracker, TaskFunction_t code, void *argument) {
    TaskHandle_t task;
    BaseType_t created =
        heapledger_task_create(tracker, code, "worker", WORKER_STACK, argument, WORKER_PRIORITY, &task);
    CHECK(created == pdPASS);
    return task;
}

void finish(void) {
    __atomic_fetch_add(&finished, 1, __ATOMIC_RELAXED);
    for (;;) vTaskDelete(NULL);
}

/* Waits until that many tasks have finished, and the idle task has cleaned up after them. */
void join(unsigned tasks) {
    while (finished < tasks) vTaskDelay(1);
    finished = 0;
    vTaskDelay(3);
}

static void allocate(void *size_then_block) {
    void **place = size_then_block;
    *place = pvPortMalloc((size_t)*place);
}

void *malloc_in(const heapledger_tracker *tracker, size_t size) {
    void *size_then_block = (void *)size;
    CHECK(heapledger_call(tracker, allocate, &size_then_block) == HEAPLEDGER_OK);
    return size_then_block;
}

static void pass_checkpoint(void *status) { *(heapledger_status *)status = heapledger_checkpoint(); }

heapledger_status checkpoint_in(const heapledger_tracker *tracker) {
    heapledger_status status;
    CHECK(heapledger_call(tracker, pass_checkpoint, &status) == HEAPLEDGER_OK);
    return status;
}

void check_all_are_released(void) {
    heapledger_row row;
    for (size_t index = 1; heapledger_read_row(index, &row); index++) {
        CHECK(row.dropped && row.used == 0);
    }
}

heapledger_row row_named(const char *name) {
    heapledger_row row;
    for (size_t i = 0; heapledger_read_row(i, &row); i++) {
        if (strcmp(row.name, name) == 0) return row;
    }
    fail(__FILE__, __LINE__, name);
}

void vApplicationStackOverflowHook(TaskHandle_t task, char *name) {
    (void)task;
    fail(name, 0, "its stack overflowed");
}

static void supervise(void *unused) {
    (void)unused;
    size_t used = heapledger_used(heapledger_root()), spare = xPortGetFreeHeapSize();
    for (size_t i = 0; i < sizeof CHECKS / sizeof *CHECKS; i++) {
        CHECKS[i].run();
        CHECK(heapledger_used(heapledger_root()) == used && xPortGetFreeHeapSize() == spare);
        check_all_are_released();
        CHECK(heapledger_impossible_credits() == 0);
        say("ok: %s", CHECKS[i].name);
    }
    power_off(true);
}

void vApplicationGetRandomHeapCanary(portPOINTER_SIZE_TYPE *canary) { *canary = 0x9e377900; }

#ifdef TWO_REGIONS
static void define_regions(void) {
    static uint8_t memory[2][configTOTAL_HEAP_SIZE / 2];
    const HeapRegion_t regions[] = {{memory[0], 4096}, {memory[1], sizeof memory[1]}, {NULL, 0}};
    vPortDefineHeapRegions(regions);
}
#endif

int main(void) {
#ifdef TWO_REGIONS
    define_regions();
#endif
    CHECK(xTaskCreate(supervise, "supervisor", 1024, NULL, SUPERVISOR_PRIORITY, NULL) == pdPASS);
    vTaskStartScheduler();
    power_off(false);
}
