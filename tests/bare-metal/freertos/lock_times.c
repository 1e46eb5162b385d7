/* The longest that each call keeps the scheduler suspended, in a small system and in a large one. */

#include "checks.h"

#define SYSTICK_CONTROL (*(volatile uint32_t *)0xe000e010)
#define CALLS 7

static uint32_t suspended_at, longest;
static bool is_timing;

void note_suspend(void) {
    if (is_timing) suspended_at = instructions();
}

void note_resume(void) {
    uint32_t spent = is_timing ? instructions() - suspended_at : 0;
    longest = spent > longest ? spent : longest;
}

static uint32_t take_longest(void) {
    uint32_t taken = longest;
    longest = 0;
    return taken;
}

static void discard(const char *text, size_t length, void *unused) { (void)text, (void)length, (void)unused; }

/* The table is full in both systems, so `others` says how many of its trackers are live. */
static void time_calls(int others, int blocks, uint32_t times[CALLS]) {
    heapledger_tracker *app = child(heapledger_root(), "app", HEAPLEDGER_NONE), *live[TABLE];
    for (int i = 0; i < others; i++) live[i] = child(app, "task", HEAPLEDGER_NONE);
    for (int i = 0; i < blocks; i++) CHECK(malloc_in(live[i % others], 16) != NULL);
    heapledger_row row;
    is_timing = true;
    CHECK(heapledger_read_row(others + 1, &row));
    heapledger_print(discard, NULL);
    times[0] = take_longest();
    heapledger_print_blocks(app, 0, discard, NULL);
    times[1] = take_longest();
    vPortFree(malloc_in(live[0], 16));
    times[2] = take_longest();
    for (int i = 0; i < TABLE; i++) {
        heapledger_tracker *restarted = child(app, "restarted", HEAPLEDGER_NONE);
        is_timing = false;
        CHECK(malloc_in(restarted, 16) != NULL);
        heapledger_release(restarted);
        is_timing = true;
    }
    times[3] = take_longest();
    CHECK(heapledger_charge(live[1], 100000) == HEAPLEDGER_OK);
    heapledger_set_limit(app, heapledger_used(app) - 1);
    take_longest();
    CHECK(checkpoint_in(live[0]) == HEAPLEDGER_OK && checkpoint_in(live[1]) == HEAPLEDGER_CANCELLED);
    times[4] = take_longest();
    heapledger_cancel(app);
    times[5] = take_longest();
    heapledger_credit(live[1], 100000);
    CHECK(heapledger_free_all(app) == HEAPLEDGER_OK);
    times[6] = take_longest();
    is_timing = false;
    for (int i = 0; i < others; i++) heapledger_release(live[i]);
    heapledger_release(app);
}

void check_lock_times(void) {
    static const char *const NAMES[CALLS] = {
        "rows", "listing", "a pair", "a child", "choosing a victim", "cancelling", "freeing all",
    };
    uint32_t small[CALLS], large[CALLS], control = SYSTICK_CONTROL;
    SYSTICK_CONTROL = 0;
    time_calls(2, 4, small);
    time_calls(TABLE - 4, 400, large);
    SYSTICK_CONTROL = control;
    for (int i = 0; i < CALLS; i++) {
        say("    %s: %u instructions under the lock, and %u with 14 times the trackers and 100 times the blocks",
            NAMES[i], small[i], large[i]);
    }
    for (int i = 0; i < CALLS; i++) CHECK(large[i] <= small[i] + small[i] / 4);
}
