/* The C library on the ledger. A failed check ends QEMU with status 1. */

#include <errno.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checks.h"

void check_lua(void *unused);

/* The compiler may remove a block that it sees no use for. */
static void *volatile block;

static void check_malloc(void *unused) {
    (void)unused;
    heapledger_tracker *own = heapledger_current();
    CHECK((block = malloc(0)) != NULL && (block = realloc(block, 1000)) != NULL);
    CHECK(malloc_usable_size(block) >= 1000 && heapledger_used(own) > 1000);
    errno = 0;
    CHECK(realloc(block, 5000) == NULL && errno == ENOMEM);
    free(block);
    CHECK((block = calloc(10, 10)) != NULL && ((char *)block)[99] == 0);
    free(block);
    CHECK((block = aligned_alloc(256, 256)) != NULL && (uintptr_t)block % 256 == 0);
    free(block);
    void *aligned;
    CHECK(posix_memalign(&aligned, 3, 8) == EINVAL && posix_memalign(&aligned, 64, 5000) == ENOMEM);
    CHECK(posix_memalign(&aligned, 64, 8) == 0 && (uintptr_t)aligned % 64 == 0);
    free(aligned);
    CHECK(heapledger_used(own) == 0);
    CHECK(strcmp(block = strdup("a copy"), "a copy") == 0 && heapledger_used(own) > 0);
    free(block);
}

static void print_at_budget(void *unused) {
    (void)unused;
    while ((block = malloc(1)) != NULL) continue;
    char text[32];
    CHECK(snprintf(text, sizeof text, "%.2f", 1234.5678) == 7 && strcmp(text, "1234.57") == 0);
    strcpy(text, "a b");
    CHECK(strcmp(strtok(text, " "), "a") == 0 && rand() >= 0);
    CHECK(printf("    a task at its budget prints %.2f\n", 1e10 / 3) > 0);
}

static void check(const char *name, void (*run)(void *), size_t limit) {
    heapledger_tracker *tracker;
    CHECK(heapledger_child(heapledger_root(), name, limit, &tracker) == HEAPLEDGER_OK);
    heapledger_call(tracker, run, NULL);
    /* The buffers that printing made are not the task's, so they outlive this. */
    if (run == print_at_budget) CHECK(heapledger_free_all(tracker) == HEAPLEDGER_OK);
    CHECK(heapledger_used(tracker) == 0 && heapledger_impossible_credits() == 0);
    heapledger_release(tracker);
    CHECK(printf("ok: %s\n", name) > 0 && fflush(stdout) == 0);
}

static void supervise(void *unused) {
    (void)unused;
    check("the first task to print keeps no buffer", print_at_budget, 4096);
    check("libc's allocators charge the task", check_malloc, 4096);
#ifdef WITH_LUA
    check("Lua stays within its budget", check_lua, 48 * 1024);
#endif
    power_off(true);
}

int main(void) {
    CHECK(xTaskCreate(supervise, "supervisor", 8192, NULL, SUPERVISOR_PRIORITY, NULL) == pdPASS);
    vTaskStartScheduler();
    power_off(false);
}
