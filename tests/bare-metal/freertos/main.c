/* Boots FreeRTOS and checks the ledger from C. A failed check ends QEMU with status 1. */

#include "checks.h"

static const struct {
    const char *name;
    void (*run)(void);
} CHECKS[] = {
    {"blocks are credited to their owners, whichever task frees them", check_blocks_across_tasks},
    {"a limit bounds the real heap, and blocks keep their size", check_limit_bounds_the_heap},
    {"bad input is named, and a full table keeps the group's limit", check_bad_input},
    {"a write past a block's end harms no other tracker", check_overruns},
    {"a task that is deleted anywhere loses no slot or reservation", check_deletion},
    {"a victim that is asleep is named, and deleted", check_sleeping_victim},
    {"a refusal is cheap", check_costs},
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

static void supervise(void *unused) {
    (void)unused;
    size_t used = heapledger_used(heapledger_root()), spare = xPortGetFreeHeapSize();
    for (size_t i = 0; i < sizeof CHECKS / sizeof *CHECKS; i++) {
        CHECKS[i].run();
        CHECK(heapledger_used(heapledger_root()) == used && xPortGetFreeHeapSize() == spare);
        heapledger_row row;
        for (size_t index = 1; heapledger_read_row(index, &row); index++) {
            CHECK(row.dropped && row.used == 0);
        }
        CHECK(heapledger_impossible_credits() == 0);
        say("ok: %s", CHECKS[i].name);
    }
    power_off(true);
}

#ifdef TWO_REGIONS
void vApplicationGetRandomHeapCanary(portPOINTER_SIZE_TYPE *canary) { *canary = 0x9e377900; }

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
