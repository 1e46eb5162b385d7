/* heapledger for C firmware on one core: a budget for each task, over the heap that you have.
 *
 * Link heapledger_firmware.o, and a port: freertos/heapledger_freertos.c, or your own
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
    HEAPLEDGER_CANCELLED = 6,
    HEAPLEDGER_HEAP_FULL = 7,
    HEAPLEDGER_IN_USE = 8,     /* A task is still in the tracker. */
    HEAPLEDGER_NO_LIMIT = 9,   /* A minimum means nothing unless the root has a limit. */
    HEAPLEDGER_NO_WALK = 10    /* The port cannot walk its heap. See heapledger_port.h. */
} heapledger_status;

/* ---- Memory ---- */

/* A block that is charged to the current tracker, or NULL if `size` is 0, the block might pass a
 * limit on the way to the root, or the heap has no room. */
void *heapledger_malloc(size_t size);

/* Frees a block, which may be NULL, and credits the tracker that was charged, whoever calls. */
void heapledger_free(void *block);

/* As C's functions of these names. `align` is a power of two. */
void *heapledger_calloc(size_t count, size_t size);
void *heapledger_aligned_alloc(size_t align, size_t size);
size_t heapledger_usable_size(const void *block);

/* As C's realloc, and a size of 0 frees the block. A block that shrinks keeps its place and its
 * owner, and that never fails. A block that grows is copied to a new one of the current tracker's,
 * which must fit beside the old one. */
void *heapledger_realloc(void *block, size_t size);

/* In libc/heapledger_libc.c. Has newlib-nano allocate the calling task's state now, for the root. */
void heapledger_prepare_newlib(void);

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

/* Promises the tracker room for `bytes` under its ancestors' limits: no other tracker is granted what
 * is promised and not yet used. It fails with HEAPLEDGER_OVER_LIMIT if that room is not there now. The
 * promise ends when it is set to 0, or when the handle is released. It does not prevent fragmentation. */
heapledger_status heapledger_set_minimum(heapledger_tracker *tracker, size_t bytes);

/* The bytes in use. */
size_t heapledger_used(const heapledger_tracker *tracker);

/* Calls work(argument) in the scope of `tracker`. Calls nest, and the task may be deleted inside
 * one, but must not longjmp out. With a NULL tracker or function, it calls nothing and fails. */
heapledger_status heapledger_call(const heapledger_tracker *tracker, void (*work)(void *),
                                  void *argument);

/* Charges memory that is not the heap's, such as a pool's block or a DMA region, if it fits. */
heapledger_status heapledger_charge(heapledger_tracker *tracker, size_t bytes);

/* Credits all or part of such a charge. Until all is credited, a released handle is good for this. */
void heapledger_credit(heapledger_tracker *tracker, size_t bytes);

/* Has `hook` called for each request that a limit refuses (HEAPLEDGER_OVER_LIMIT) or that the heap
 * fails (HEAPLEDGER_HEAP_FULL), with the tracker that would have paid. It runs in the task that asked,
 * with no lock held, so requests made while a victim is notified are only counted. If the hook
 * allocates and fails, it is called again. NULL turns it off. */
void heapledger_on_failure(void (*hook)(heapledger_status why, heapledger_tracker *tracker,
                                        size_t size));

/* ---- A tracker's blocks. "Its blocks" include its descendants'. ---- */

/* Makes `tracker` the owner of a live block, if the block fits there. Otherwise nothing changes. */
heapledger_status heapledger_hand_over(void *block, heapledger_tracker *tracker);

/* Frees all of a tracker's blocks. It fails with HEAPLEDGER_IN_USE while any task is in the tracker.
 *
 * UNSAFE: nothing may use or free those blocks again. First hand on each block that outlives the
 * task: messages that it sent, and queues, timers and mutexes that others use. Delete the task from
 * another task, since the stack of one that deletes itself is freed later, by the idle task. */
heapledger_status heapledger_free_all(heapledger_tracker *tracker);

typedef struct heapledger_block {
    void *address; /* Its owner may free it at any time. */
    size_t size;   /* As heapledger_usable_size gives it. */
    heapledger_tracker *owner; /* To compare with handles. It may have been released. */
    const void *caller; /* An address inside the call that allocated it. NULL without origins. */
    uint32_t sequence;  /* One more than that of the block allocated before. 0 without origins. */
} heapledger_block;

/* Calls `visit`, with no lock held, for each of the tracker's blocks that is newer than the mark
 * `since`, or for all if that is 0. A block that comes or goes meanwhile may be left out. The task
 * may be deleted inside `visit`, but must not longjmp out. */
heapledger_status heapledger_each_block(const heapledger_tracker *tracker, uint32_t since,
                                        void (*visit)(const heapledger_block *, void *),
                                        void *argument);

/* Origins need this macro, and a library that was built with `--features origins`. */
#ifdef HEAPLEDGER_ORIGINS

/* The newest block's sequence number, to pass as `since` later. */
uint32_t heapledger_mark(void);

/* Records who allocated a block, which may be NULL, and returns the block. */
void *heapledger_set_caller(void *block, const void *return_address);

/* For the result of a function that wraps an allocator: records that function's caller. */
#define HEAPLEDGER_FOR_CALLER(block) heapledger_set_caller(block, __builtin_return_address(0))

static __attribute__((noinline, unused)) void *heapledger_for_this_line(void *block) {
    return HEAPLEDGER_FOR_CALLER(block);
}
#define heapledger_malloc(size) heapledger_for_this_line(heapledger_malloc(size))
#define heapledger_calloc(count, size) heapledger_for_this_line(heapledger_calloc(count, size))
#define heapledger_realloc(block, size) heapledger_for_this_line(heapledger_realloc(block, size))
#define heapledger_aligned_alloc(align, size) \
    heapledger_for_this_line(heapledger_aligned_alloc(align, size))

#else
#define HEAPLEDGER_FOR_CALLER(block) (block)
#endif

/* ---- Stopping work ---- */

/* Whether the work in the current scope may go on: HEAPLEDGER_OK, HEAPLEDGER_OVER_LIMIT or
 * HEAPLEDGER_CANCELLED. No malloc passes a limit, so a tracker is over only after its limit was
 * lowered. If an ancestor is over, a victim beneath it is chosen, which may be other work.
 * Other tasks run during that search, and may delete the caller. */
heapledger_status heapledger_checkpoint(void);

/* Makes checkpoints in and beneath the tracker fail, for good. */
void heapledger_cancel(heapledger_tracker *tracker);

/* Has `notify` told of each victim, so that it can wake or delete a task that is asleep. It runs in
 * the checkpoint that chose the victim, under the port's lock, so it must not block or delete the
 * calling task. The handle is valid until it returns. If a task is deleted in the middle of its
 * search, the next search may name the same victim again. NULL turns the notices off. */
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
    size_t failures; /* How many of its own requests the heap has failed, up to 65,535. */
} heapledger_row;

/* Reads the figures of the tracker at `index`, where the root is at 0. It returns false if there
 * are no more:  for (size_t i = 0; heapledger_read_row(i, &row); i++) ... */
bool heapledger_read_row(size_t index, heapledger_row *row);

/* Takes a piece of a line, which does not end in NUL. No lock is held. */
typedef void heapledger_output(const char *text, size_t length, void *argument);

/* Prints a line for each tracker, indented by its depth. */
void heapledger_print(heapledger_output *output, void *argument);

/* Prints a line for each block that heapledger_each_block would visit. */
heapledger_status heapledger_print_blocks(const heapledger_tracker *tracker, uint32_t since,
                                          heapledger_output *output, void *argument);

/* How many frees were of more than their owner held, and so were left out of the figures. Anything
 * but 0 means that the heap is damaged, as by a write past the end of a block. */
size_t heapledger_impossible_credits(void);

/* ---- For the scheduler. The FreeRTOS port makes these calls itself. ---- */

/* The library's build fails if a scope does not fit in this many words. */
#define HEAPLEDGER_SCOPE_WORDS 3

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
