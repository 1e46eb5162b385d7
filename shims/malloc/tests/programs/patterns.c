/* Less usual patterns of allocation, where a cliff would hide. The argument names one. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static void *make_blocks(void *unused) {
    for (size_t size = 1; size <= 100; size++) free(malloc(size));
    return unused;
}

enum { BATCH = 256, BATCHES = 16, HANDED_OVER = 20000 };
static void *batches[BATCHES][BATCH];
static atomic_int made, freed;

static void *free_batches(void *unused) {
    for (int batch = 0; batch < HANDED_OVER; freed = ++batch) {
        while (batch == made) sched_yield();
        for (int at = 0; at < BATCH; at++) free(batches[batch % BATCHES][at]);
    }
    return unused;
}

static int hand_over(void) {
    pthread_t consumer;
    if (pthread_create(&consumer, NULL, free_batches, NULL)) return 1;
    for (int batch = 0; batch < HANDED_OVER; made = ++batch) {
        while (batch - freed == BATCHES) sched_yield();
        for (int at = 0; at < BATCH; at++) batches[batch % BATCHES][at] = memset(malloc(16 + at % 200), 1, 16);
    }
    return pthread_join(consumer, NULL);
}

int main(int count, char **arguments) {
    const char *name = count > 1 ? arguments[1] : "";
    if (!strcmp(name, "calloc")) {
        for (int round = 0; round < 5000000; round++) free(calloc(1, 256));
    } else if (!strcmp(name, "aligned_alloc")) {
        for (int round = 0; round < 5000000; round++) free(aligned_alloc(64, 192));
    } else if (!strcmp(name, "realloc")) {
        for (int round = 0; round < 100000; round++) {
            void *buffer = NULL;
            for (size_t size = 8; size <= 65536; size *= 2) buffer = realloc(buffer, size);
            free(buffer);
        }
    } else if (!strcmp(name, "buffers")) {
        for (int round = 0; round < 5000000; round++) free(malloc(8192));
    } else if (!strcmp(name, "large")) {
        for (int round = 0; round < 500000; round++) free(malloc((15 + round % 114) << 10));
    } else if (!strcmp(name, "handover")) {
        return hand_over();
    } else if (!strcmp(name, "threads")) {
        for (int round = 0; round < 1000; round++) {
            pthread_t thread;
            if (pthread_create(&thread, NULL, make_blocks, NULL) || pthread_join(thread, NULL)) return 1;
        }
    } else {
        return 2;
    }
}
