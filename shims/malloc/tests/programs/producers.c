/* producers THREADS BYTES LARGEST: threads take turns to fill blocks, and then stay idle. The main
 * thread frees each batch, or with a fourth argument its producer does. Prints the peak resident MiB. */

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

static sem_t made;
static void **batch;
static size_t bytes, largest;

static void free_batch(void) {
    for (void **next; batch; batch = next) next = *batch, free(batch);
}

static void *produce(void *frees) {
    for (size_t held = 0, size = 16; held < bytes; held += size) {
        size = size + size / 4 > largest ? 16 : size + size / 4;
        void **block = malloc(size);
        CHECK(block);
        memset(block, 1, size);
        *block = batch, batch = block;
    }
    if (frees) free_batch();
    sem_post(&made);
    for (;;) pause();
}

int main(int count, char **arguments) {
    bytes = atol(arguments[2]), largest = atol(arguments[3]);
    sem_init(&made, 0, 0);
    for (int left = atoi(arguments[1]); left > 0; left--) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, produce, count > 4 ? arguments : NULL) == 0);
        sem_wait(&made);
        free_batch();
    }
    char line[200];
    FILE *status = fopen("/proc/self/status", "r");
    for (long peak; fgets(line, sizeof line, status);)
        if (sscanf(line, "VmHWM: %ld", &peak) == 1) printf("%ld", peak >> 10);
}
