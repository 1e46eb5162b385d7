/* Preloaded over glibc, this counts a program's small blocks by requested size. At exit it writes the
 * counts at their peak to the file that CENSUS names. */

#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Aging links blocks, so each must hold a pointer. jemalloc puts no larger block in a slab. */
enum { LEAST = 8, LARGEST = 14 << 10, SLOTS = 1 << 28 };

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
/* Each live block's size, by the low bits of its address. A collision miscounts one block. */
static uint16_t sizes[SLOTS];
static size_t live[LARGEST + 1], at_peak[LARGEST + 1], bytes, peak;
static char *path;
static int has_started;

/* Records the block's size, which is 0 once the block is freed. */
static void *record(void *block, size_t size) {
    if (!block || (has_started && !path)) return block;
    pthread_mutex_lock(&lock);
    uint16_t *slot = &sizes[(uintptr_t)block / 16 % SLOTS];
    live[*slot]--, bytes -= *slot;
    *slot = size >= LEAST && size <= LARGEST ? size : 0;
    live[*slot]++, bytes += *slot;
    if (bytes > peak + peak / 64) peak = bytes, memcpy(at_peak, live, sizeof live);
    pthread_mutex_unlock(&lock);
    return block;
}

void *malloc(size_t size) { return record(__libc_malloc(size), size); }
void *calloc(size_t count, size_t size) { return record(__libc_calloc(count, size), count * size); }
void *realloc(void *block, size_t size) { return record(__libc_realloc(record(block, 0), size), size); }
void free(void *block) { __libc_free(record(block, 0)); }

/* A child process counts nothing, so it never waits for a lock that its parent held. */
static void stop(void) { path = NULL; }

__attribute__((constructor)) static void start(void) {
    path = getenv("CENSUS"), has_started = 1;
    unsetenv("CENSUS");
    pthread_atfork(NULL, NULL, stop);
}

__attribute__((destructor)) static void finish(void) {
    FILE *file = path ? fopen(path, "w") : NULL;
    if (!file) return;
    for (size_t size = LEAST; size <= LARGEST; size++)
        if (at_peak[size]) fprintf(file, "%zu %zu\n", size, at_peak[size]);
    fclose(file);
}
