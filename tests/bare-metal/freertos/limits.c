/* Raw charges, minimums, and what is heard and printed of a failure. */

#include <string.h>

#include "checks.h"
#include "semphr.h"

void check_raw_charges(void) {
    heapledger_tracker *dma = child(heapledger_root(), "dma", 1000);
    CHECK(heapledger_charge(dma, 1000) == HEAPLEDGER_OK && malloc_in(dma, 1) == NULL);
    CHECK(heapledger_charge(dma, 1) == HEAPLEDGER_OVER_LIMIT && row_named("dma").refusals == 2);
    CHECK(heapledger_charge(heapledger_root(), SIZE_MAX) == HEAPLEDGER_OVER_LIMIT);
    heapledger_credit(dma, 400);
    heapledger_release(dma);
    CHECK(row_named("dma").used == 600);
    heapledger_credit(dma, 600);
}

/* Charges a tracker until it is refused, and returns what it got. */
static size_t take_all(heapledger_tracker *tracker) {
    size_t taken = 0;
    for (size_t step = 4096; step > 0; step /= 2) {
        while (heapledger_charge(tracker, step) == HEAPLEDGER_OK) taken += step;
    }
    return taken;
}

void check_minimums(void) {
    heapledger_tracker *root = heapledger_root(), *hog = child(root, "hog", HEAPLEDGER_NONE);
    heapledger_tracker *group = child(root, "group", 5000);
    heapledger_tracker *radio = child(group, "radio", 3000), *sibling = child(group, "sibling", 9000);
    CHECK(heapledger_set_minimum(radio, 2000) == HEAPLEDGER_NO_LIMIT);
    heapledger_set_limit(root, heapledger_used(root) + 10000);
    CHECK(heapledger_set_minimum(radio, 3001) == HEAPLEDGER_OVER_LIMIT);
    CHECK(heapledger_set_minimum(radio, SIZE_MAX) == HEAPLEDGER_OVER_LIMIT);
    CHECK(heapledger_set_minimum(radio, 2000) == HEAPLEDGER_OK);
    CHECK(heapledger_set_minimum(sibling, 3001) == HEAPLEDGER_OVER_LIMIT);

    /* The group's promise includes its member's. */
    CHECK(heapledger_set_minimum(group, 2500) == HEAPLEDGER_OK && heapledger_used(group) == 0);
    CHECK(take_all(hog) == 7500 && malloc_in(hog, 1) == NULL && take_all(sibling) == 500);
    void *block = malloc_in(radio, 1900);
    CHECK(block != NULL && heapledger_hand_over(block, hog) == HEAPLEDGER_OVER_LIMIT);
    vPortFree(block);
    CHECK(take_all(hog) == 0 && take_all(radio) == 2000);

    /* What is freed is promised again, until the handle is released. */
    heapledger_credit(radio, 2000);
    CHECK(take_all(hog) == 0 && take_all(sibling) == 0);
    heapledger_release(radio);
    CHECK(take_all(hog) == 0 && take_all(sibling) == 2000);
    heapledger_credit(sibling, 2500);
    heapledger_release(sibling);
    heapledger_release(group);
    CHECK(take_all(hog) == 2500);
    heapledger_credit(hog, 10000);
    heapledger_release(hog);
    heapledger_set_limit(root, HEAPLEDGER_NONE);
}

static SemaphoreHandle_t mutex;
static unsigned kernel_hook_calls;
static struct {
    heapledger_status why;
    heapledger_tracker *tracker;
    size_t size;
} heard;

/* FreeRTOS asserts if a task may block while the scheduler is suspended. */
static void take_and_give_mutex(void) {
    if (mutex != NULL) CHECK(xSemaphoreTake(mutex, portMAX_DELAY) && xSemaphoreGive(mutex));
}

void vApplicationMallocFailedHook(void) {
    take_and_give_mutex();
    kernel_hook_calls++;
}

static void hear(heapledger_status why, heapledger_tracker *tracker, size_t size) {
    take_and_give_mutex();
    heard.why = why, heard.tracker = tracker, heard.size = size;
}

void check_failures(void) {
    heapledger_tracker *group = child(heapledger_root(), "group", 1000);
    heapledger_tracker *task = child(group, "task", HEAPLEDGER_NONE);
    mutex = xSemaphoreCreateMutex();
    kernel_hook_calls = 0;
    heapledger_on_failure(hear);

    CHECK(malloc_in(task, 2000) == NULL && kernel_hook_calls == 0);
    CHECK(heard.why == HEAPLEDGER_OVER_LIMIT && heard.tracker == task && heard.size == 2000);
    CHECK(heapledger_charge(group, 3000) == HEAPLEDGER_OVER_LIMIT);
    CHECK(heard.tracker == group && heard.size == 3000);
    heapledger_set_limit(group, HEAPLEDGER_NONE);
    CHECK(malloc_in(task, 100000000) == NULL && kernel_hook_calls == 1);
    CHECK(heard.why == HEAPLEDGER_HEAP_FULL && heard.tracker == task && heard.size == 100000000);
    CHECK(row_named("group").refusals == 2 && row_named("task").failures == 1);
    CHECK(row_named("task").peak == 0 && row_named("root").peak <= configTOTAL_HEAP_SIZE);

    heapledger_on_failure(NULL);
    vSemaphoreDelete(mutex);
    mutex = NULL;
    heapledger_release(task);
    heapledger_release(group);
}

static void append(const char *text, size_t length, void *buffer) {
    CHECK(xTaskGetSchedulerState() == taskSCHEDULER_RUNNING && strlen(buffer) + length < 3000);
    strncat(buffer, text, length);
}

void check_printing(void) {
    heapledger_tracker *app = child(heapledger_root(), "app", 1000);
    heapledger_tracker *odd = child(app, "caf\xc3\xa9\n\"\x1b\xc2\x9b", HEAPLEDGER_NONE);
    CHECK(heapledger_charge(odd, 120) == HEAPLEDGER_OK && malloc_in(odd, 2000) == NULL);
    heapledger_credit(odd, 20);
    heapledger_release(odd);
    static char text[3000];
    heapledger_print(append, text);
    CHECK(strncmp(text, "\"root\": used ", 13) == 0);
    const char *expected =
        "  \"app\": used 100, peak 120, limit 1000, refusals 1, failures 0\n"
        "    \"caf\xc3\xa9\\x0a\\x22\\x1b\\xc2\\x9b\": used 100, peak 120, refusals 0, failures 0, released\n";
    CHECK(strncmp(strchr(text, '\n') + 1, expected, strlen(expected)) == 0);
    heapledger_credit(odd, 100);
    heapledger_release(app);
}
