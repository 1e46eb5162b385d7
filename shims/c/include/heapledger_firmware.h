/* heapledger for C firmware on one core: a budget for each task, over the heap that you have.
 *
 * Link libheapledger_firmware.a, and a port: freertos/heapledger_freertos.c, or your own
 * definitions of what heapledger_port.h declares. Under FreeRTOS, only tasks and main may call
 * these functions. Sizes are in bytes, and a block counts as all that it takes of the heap. */

#ifndef HEAPLEDGER_FIRMWARE_H
#define HEAPLEDGER_FIRMWARE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* No limit. */
#define HEAPLEDGER_NONE SIZE_MAX

typedef enum heapledger_status {
    HEAPLEDGER_OK = 0,
    HEAPLEDGER_NULL_ARGUMENT = 1,
    HEAPLEDGER_BAD_NAME = 2,   /* The name is not UTF-8, or has more than 64 bytes. */
    HEAPLEDGER_TOO_DEEP = 3,   /* The tracker would be more than 15 levels below the root. */
    HEAPLEDGER_TABLE_FULL = 4, /* See HEAPLEDGER_TRACKERS in docs/c-firmware.md. */
    HEAPLEDGER_OVER_LIMIT = 5,
    HEAPLEDGER_CANCELLED = 6
} heapledger_status;

/* ---- Memory ---- */

/* A block that is charged to the current tracker, or NULL if `size` is 0, the block might pass a
 * limit on the way to the root, or the heap has no room. */
void *heapledger_malloc(size_t size);

/* Frees a block, which may be NULL, and credits the tracker that was charged, whoever calls. */
void heapledger_free(void *block);

/* ---- Trackers ---- */

/* A handle on a holder of memory. A tracker counts its own bytes and its descendants'. Two handles
 * on one tracker are equal. A NULL handle reads as 0, and changing it does nothing. */
typedef struct heapledger_tracker heapledger_tracker;

/* The tracker that counts everything. Its handle needs no release. */
heapledger_tracker *heapledger_root(void);

/* The tracker whose scope the caller is in. The handle is valid while that scope lasts, and must
 * not be released. */
heapledger_tracker *heapledger_current(void);

/* Sets *child to a new tracker beneath `parent`, or to NULL on failure. The name is not copied, so
 * it must never change or go away: pass a literal. */
heapledger_status heapledger_child(const heapledger_tracker *parent, const char *name, size_t limit,
                                   heapledger_tracker **child);

/* Gives up a handle from heapledger_child. A task in the tracker's scope stays there, and the
 * tracker's live blocks stay on its ancestors until they are freed. */
void heapledger_release(heapledger_tracker *tracker);

/* Sets the most that the tracker and its descendants may hold, or lifts it with HEAPLEDGER_NONE. */
void heapledger_set_limit(heapledger_tracker *tracker, size_t bytes);

/* The bytes in use. */
size_t heapledger_used(const heapledger_tracker *tracker);

/* Calls work(argument) in the scope of `tracker`. Calls nest, and the task may be deleted inside
 * one, but must not longjmp out. With a NULL tracker or function, it calls nothing and fails. */
heapledger_status heapledger_call(const heapledger_tracker *tracker, void (*work)(void *),
                                  void *argument);

/* ---- Stopping work ---- */

/* Whether the work in the current scope may go on: HEAPLEDGER_OK, HEAPLEDGER_OVER_LIMIT or
 * HEAPLEDGER_CANCELLED. No malloc passes a limit, so a tracker is over only after its limit was
 * lowered. If an ancestor is over, a victim beneath it is chosen, which may be other work. */
heapledger_status heapledger_checkpoint(void);

/* Makes checkpoints in and beneath the tracker fail, for good. */
void heapledger_cancel(heapledger_tracker *tracker);

/* Has `notify` told of each victim, so that it can wake or delete a task that is asleep. It runs in
 * the checkpoint that chose the victim, under the port's lock, so it must not block or delete the
 * calling task. The handle is valid until it returns. NULL turns the notices off. */
void heapledger_on_victim(void (*notify)(heapledger_tracker *victim));

/* ---- Reports ---- */

typedef struct heapledger_row {
    size_t depth; /* How many levels it is below the root. */
    size_t used;
    size_t peak;
    size_t limit;    /* Its own, or HEAPLEDGER_NONE. */
    size_t refusals; /* How many requests that limit has refused. */
    bool dropped;    /* It has no handle and no task, but has live blocks or children. */
    char name[65];
} heapledger_row;

/* Reads the figures of the tracker at `index`, where the root is at 0. It returns false if there
 * are no more:  for (size_t i = 0; heapledger_read_row(i, &row); i++) ... */
bool heapledger_read_row(size_t index, heapledger_row *row);

/* How many frees were of more than their owner held, and so were left out of the figures. Anything
 * but 0 means that the heap is damaged, as by a write past the end of a block. */
size_t heapledger_impossible_credits(void);

/* ---- For the scheduler. The FreeRTOS port makes these calls itself. ---- */

/* The library's build fails if a scope does not fit in this many words. */
#define HEAPLEDGER_SCOPE_WORDS 10

/* A task's scope, which lives in its control block. Do not copy or move it. */
typedef struct heapledger_scope {
    void *opaque[HEAPLEDGER_SCOPE_WORDS];
} heapledger_scope;

/* Starts the scope of a new task, in the caller's current tracker. Call it where no other user of
 * this library can run, as in the scheduler's critical section. */
void heapledger_task_created(heapledger_scope *scope);

/* Tells the library which task runs next, with the same precaution. */
void heapledger_task_switched_in(heapledger_scope *scope);

/* Releases what a task that will never run again has in its scopes. Call it before the task's
 * stack is freed or reused. The task's blocks stay charged until someone frees them. */
void heapledger_task_deleted(heapledger_scope *scope);

#ifdef __cplusplus
}
#endif

#endif
