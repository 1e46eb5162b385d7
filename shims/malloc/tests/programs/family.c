/* The malloc family keeps glibc's contract, and every block is charged and credited. */

#include <errno.h>
#include <heapledger.h>
#include <malloc.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

void free_sized(void *, size_t);
void free_aligned_sized(void *, size_t, size_t);

#ifdef __GLIBC__
void cfree(void *);
void *__libc_malloc(size_t);
void *__libc_calloc(size_t, size_t);
void *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
void *__libc_valloc(size_t);
void *__libc_pvalloc(size_t);
void __libc_free(void *);
#else
void *pvalloc(size_t);
#endif

static heapledger_tracker *tracker;

#define USED heapledger_used_exact(tracker)
#define FAILS(call, cause) (errno = 0, (call) == NULL && errno == (cause))

/* The only live block: all of its usable bytes can be written without harming its count. */
static void *checked(void *block, size_t size, size_t align) {
    size_t usable = malloc_usable_size(block);
    CHECK(block && (uintptr_t)block % align == 0 && (uintptr_t)block % 16 == 0);
    CHECK(usable >= size);
    CHECK(USED == usable);
    memset(block, 0xff, usable);
    return block;
}

static void every_size_and_alignment(void) {
    for (size_t size = 0; size < 3 * MIB; size += size < 9000 ? 1 : size / 3) {
        free(checked(malloc(size), size, 16));
        free_sized(checked(malloc(size), size, 16), size);
        char *zeros = calloc(size, 1);
        for (size_t at = 0; at < size; at++) CHECK(zeros[at] == 0);
        free(checked(zeros, size, 16));
    }
    for (size_t align = 1; align <= 2 * MIB; align *= 2) {
        for (size_t size = 0; size < 100000; size = size * 2 + 1) {
            free_aligned_sized(checked(aligned_alloc(align, size), size, align), align, size);
            void *block = checked(memalign(align, size), size, align);
            free(checked(realloc(block, size + 77), size + 77, 16));
            if (align < sizeof block) continue;
            CHECK(posix_memalign(&block, align, size) == 0);
            free(checked(block, size, align));
        }
    }
}

static void other_ways_in(void) {
    size_t page = sysconf(_SC_PAGESIZE);
    free(checked(valloc(1), 1, page));
    free(checked(pvalloc(page + 1), 2 * page, page));
    free(checked(memalign(48, 10), 10, 64));
    free(checked(strdup("seven"), 6, 16));
    free(checked(reallocarray(NULL, 10, 10), 100, 16));
#ifdef __GLIBC__
    cfree(checked(__libc_realloc(__libc_malloc(10), 100), 100, 16));
    __libc_free(checked(__libc_calloc(3, 5), 15, 16));
    __libc_free(checked(__libc_memalign(256, 5), 5, 256));
    __libc_free(checked(__libc_valloc(5), 5, page));
    __libc_free(checked(__libc_pvalloc(5), page, page));
#endif
}

static void resizing_keeps_the_contents(void) {
    static const size_t sizes[] = {1, 12, 13, 3580, 3581, 4096, 70000, 5 * MIB, 4097, 100, 1};
    size_t kept = 0;
    char *block = NULL;
    for (size_t step = 0; step < sizeof sizes / sizeof *sizes; step++) {
        block = realloc(block, sizes[step]);
        for (size_t at = 0; at < kept && at < sizes[step]; at++) CHECK(block[at] == (char)step);
        kept = malloc_usable_size(checked(block, sizes[step], 16));
        memset(block, step + 1, kept);
    }
    errno = 0;
    CHECK(realloc(block, 0) == NULL && errno == 0 && USED == 0);
    free(checked(realloc(NULL, 0), 0, 16));
}

static void failures_change_nothing(void) {
    /* The last is a size that can be counted, and that no system can map. */
    static const size_t huge[] = {SIZE_MAX, SIZE_MAX - 3, SIZE_MAX / 2 + 1, SIZE_MAX / 2, 1ul << 60};
    char *kept = strdup("kept");
    void *place = kept;
    size_t used = USED, peak = heapledger_peak(tracker);
    for (size_t at = 0; at < sizeof huge / sizeof *huge; at++) {
        CHECK(FAILS(malloc(huge[at]), ENOMEM));
        CHECK(FAILS(calloc(huge[at], 16), ENOMEM));
        CHECK(FAILS(realloc(kept, huge[at]), ENOMEM));
        CHECK(FAILS(aligned_alloc(64, huge[at]), ENOMEM));
        CHECK(FAILS(valloc(huge[at]), ENOMEM));
        CHECK(FAILS(pvalloc(huge[at]), ENOMEM));
        CHECK(posix_memalign(&place, 64, huge[at]) == ENOMEM);
    }
    CHECK(FAILS(aligned_alloc(0, 8), EINVAL) && FAILS(aligned_alloc(48, 96), EINVAL));
    CHECK(FAILS(memalign(SIZE_MAX, 8), EINVAL));
    for (int shift = 50; shift < 64; shift++) CHECK(FAILS(aligned_alloc(1ul << shift, 8), ENOMEM));
    CHECK(posix_memalign(&place, 0, 8) == EINVAL && posix_memalign(&place, 4, 8) == EINVAL);
    CHECK(posix_memalign(&place, 24, 8) == EINVAL);
    CHECK(place == kept && strcmp(kept, "kept") == 0);
    CHECK(USED == used && heapledger_peak(tracker) == peak);
    CHECK(malloc_usable_size(NULL) == 0);
    free(kept);
}

static void free_leaves_errno_alone(void) {
    void *blocks[] = {NULL, malloc(1), malloc(5000), malloc(64 * MIB)};
    errno = EDOM;
    for (int at = 0; at < 4; at++) free(blocks[at]);
    CHECK(errno == EDOM);
}

int main(void) {
    void (*const tests[])(void) = {every_size_and_alignment, other_ways_in, free_leaves_errno_alone,
                                   resizing_keeps_the_contents, failures_change_nothing};
    for (size_t at = 0; at < sizeof tests / sizeof *tests; at++) {
        heapledger_scope scope;
        tracker = heapledger_child(heapledger_root(), "test");
        heapledger_enter(tracker, &scope);
        tests[at]();
        heapledger_leave(&scope);
        CHECK(USED == 0 && heapledger_peak(tracker) > 0);
        heapledger_release(tracker);
    }
}
