/* Puts newlib, newlib-nano or picolibc on heapledger. Link this file's object before the C library.
 *
 * What the program asks for is charged to the current tracker. What newlib asks for itself, through the
 * functions that end in _r, is the root's: stdio's buffers and dtoa's numbers outlive the task that
 * first needed them, and dtoa aborts if it is refused. picolibc's printf allocates nothing. */

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#include "heapledger_firmware.h"

/* Programs take NULL from malloc(0) for a failure. */
static size_t at_least_one(size_t size) { return size == 0 ? 1 : size; }

static void *or_no_memory(void *block) {
    if (block == NULL) {
        errno = ENOMEM;
    }
    return block;
}

/* Each function below passes this a name in parentheses, so that the header's macros do not record
 * this file as the caller. */
#define RESULT(block) or_no_memory(HEAPLEDGER_FOR_CALLER(block))

void *malloc(size_t size) { return RESULT((heapledger_malloc)(at_least_one(size))); }

void free(void *block) { heapledger_free(block); }

void *calloc(size_t count, size_t size) {
    bool is_empty = count == 0 || size == 0;
    return RESULT((heapledger_calloc)(is_empty ? 1 : count, is_empty ? 1 : size));
}

void *realloc(void *block, size_t size) {
    if (block != NULL && size == 0) {
        heapledger_free(block);
        return NULL;
    }
    return RESULT((heapledger_realloc)(block, at_least_one(size)));
}

static bool is_power_of_two(size_t align) { return align != 0 && (align & (align - 1)) == 0; }

void *memalign(size_t align, size_t size) {
    if (!is_power_of_two(align)) {
        errno = EINVAL;
        return NULL;
    }
    return RESULT((heapledger_aligned_alloc)(align, at_least_one(size)));
}

void *aligned_alloc(size_t align, size_t size) { return HEAPLEDGER_FOR_CALLER(memalign(align, size)); }

int posix_memalign(void **place, size_t align, size_t size) {
    if (!is_power_of_two(align) || align < sizeof(void *)) {
        return EINVAL;
    }
    void *block = HEAPLEDGER_FOR_CALLER((heapledger_aligned_alloc)(align, at_least_one(size)));
    if (block == NULL) {
        return ENOMEM;
    }
    *place = block;
    return 0;
}

size_t malloc_usable_size(void *block) { return heapledger_usable_size(block); }

#ifndef __PICOLIBC__

/* newlib's own would take these copies, which are the program's, through _malloc_r. */
char *strndup(const char *text, size_t most) {
    size_t length = 0;
    while (length < most && text[length] != '\0') {
        length++;
    }
    char *copy = RESULT((heapledger_malloc)(length + 1));
    if (copy != NULL) {
        memcpy(copy, text, length);
        copy[length] = '\0';
    }
    return copy;
}

char *strdup(const char *text) { return HEAPLEDGER_FOR_CALLER(strndup(text, PTRDIFF_MAX)); }

struct request {
    void *block;
    size_t align, size;
};

static void serve(void *argument) {
    struct request *r = argument;
    r->block = r->align != 0 ? memalign(r->align, r->size) : realloc(r->block, r->size);
}

static void *for_root(void *block, size_t align, size_t size) {
    struct request request = {block, align, size};
    (void)heapledger_call(heapledger_root(), serve, &request);
    return request.block;
}

/* `reent` is the calling task's, which is where errno is too. */
void *_malloc_r(struct _reent *reent, size_t size) {
    (void)reent;
    return HEAPLEDGER_FOR_CALLER(for_root(NULL, 0, size));
}

void *_calloc_r(struct _reent *reent, size_t count, size_t size) {
    (void)reent;
    size_t bytes = size != 0 && count > SIZE_MAX / size ? SIZE_MAX : count * size;
    void *block = HEAPLEDGER_FOR_CALLER(for_root(NULL, 0, bytes));
    return block == NULL ? NULL : memset(block, 0, bytes);
}

void *_realloc_r(struct _reent *reent, void *block, size_t size) {
    (void)reent;
    return HEAPLEDGER_FOR_CALLER(for_root(block, 0, size));
}

void *_memalign_r(struct _reent *reent, size_t align, size_t size) {
    (void)reent;
    return HEAPLEDGER_FOR_CALLER(for_root(NULL, align, size));
}

void _free_r(struct _reent *reent, void *block) {
    (void)reent;
    heapledger_free(block);
}

#ifdef _REENT_SMALL
/* newlib-nano makes these parts of a reent when they are first needed, and through plain malloc. */
static void complete(void *argument) {
    struct _reent *reent = argument;
    _REENT_CHECK_MP(reent);
    _REENT_CHECK_RAND48(reent);
    _REENT_CHECK_TM(reent);
    _REENT_CHECK_ASCTIME_BUF(reent);
    _REENT_CHECK_MISC(reent);
}
#endif

/* As a constructor it serves the shared reent. A task that has a reent of its own calls it first. */
__attribute__((constructor)) void heapledger_prepare_newlib(void) {
#ifdef _REENT_SMALL
    (void)heapledger_call(heapledger_root(), complete, _REENT);
#endif
}

size_t _malloc_usable_size_r(struct _reent *reent, void *block) {
    (void)reent;
    return heapledger_usable_size(block);
}

#endif
