/* What the checks share. */

#include "heapledger_freertos.h"

#define SUPERVISOR_PRIORITY 3
#define WORKER_PRIORITY 1
#define WORKER_STACK 320

/* The room in the library's table, by default. */
#define TABLE 32

#ifdef HEAPLEDGER_ORIGINS
#define ORIGIN_BYTES 8
#else
#define ORIGIN_BYTES 0
#endif

#define CHECK(condition) configASSERT(condition)

/* machine.c */
void say(const char *format, ...); /* Prints a line. It knows %s and %u. */
void to_console(const char *text, size_t length, void *unused);
_Noreturn void power_off(bool passed);
uint32_t instructions(void);               /* A counter, which wraps. */
void sleep_for_instructions(uint32_t count); /* Only the supervisor calls it. */

/* main.c */
heapledger_tracker *child(const heapledger_tracker *parent, const char *name, size_t limit);
TaskHandle_t spawn(const heapledger_tracker *tracker, TaskFunction_t code, void *argument);
_Noreturn void finish(void);
void join(unsigned tasks);
void *malloc_in(const heapledger_tracker *tracker, size_t size);
heapledger_status checkpoint_in(const heapledger_tracker *tracker);
void check_all_are_released(void);
heapledger_row row_named(const char *name);

/* One for each check. */
void check_blocks_across_tasks(void);
void check_limit_bounds_the_heap(void);
void check_bad_input(void);
void check_overruns(void);
void check_deletion(void);
void check_deleted_search(void);
void check_sleeping_victim(void);
void check_leak_is_named(void);
void check_hand_over(void);
void check_restarts(void);
void check_walk_beside_frees(void);
void check_leftovers(void);
void check_resizing(void);
void check_raw_charges(void);
void check_minimums(void);
void check_failures(void);
void check_printing(void);
void check_lock_times(void);
void check_costs(void);
