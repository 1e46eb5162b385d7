/* What the checks share. */

#include "heapledger_freertos.h"

#define SUPERVISOR_PRIORITY 3
#define WORKER_PRIORITY 1
#define WORKER_STACK 256

#define CHECK(condition) configASSERT(condition)

/* machine.c */
void say(const char *format, ...); /* Prints a line. It knows %s and %u. */
_Noreturn void power_off(bool passed);
uint32_t instructions(void);               /* A counter, which wraps. */
void sleep_for_instructions(uint32_t count); /* Only the supervisor calls it. */

/* main.c */
heapledger_tracker *child(const heapledger_tracker *parent, const char *name, size_t limit);
TaskHandle_t spawn(const heapledger_tracker *tracker, TaskFunction_t code, void *argument);
_Noreturn void finish(void);
void join(unsigned tasks);

/* One for each check. */
void check_blocks_across_tasks(void);
void check_limit_bounds_the_heap(void);
void check_bad_input(void);
void check_overruns(void);
void check_deletion(void);
void check_sleeping_victim(void);
void check_costs(void);
