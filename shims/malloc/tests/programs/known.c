/* Holds a known set of blocks on each of N threads at once, and prints their total. It does not
 * know of heapledger, and works out each block's size class from the documented rule. */

#include <pthread.h>

#include "check.h"

enum { BLOCKS = 20000, MOST_THREADS = 8 };

struct holder {
    pthread_t thread;
    unsigned seed;
    size_t total;
    void *blocks[BLOCKS];
};

static struct holder holders[MOST_THREADS];
static pthread_barrier_t all_held;

/* Small classes come four to a doubling. Large ones are pages. */
static size_t class_of(size_t size) {
    size_t step = 16;
    while (step * 8 < size && step < 4 * KIB) step *= 2;
    return (size + step - 1) / step * step;
}

static size_t any_size(unsigned *seed) {
    int bits = 3 + rand_r(seed) % 13;
    return 1 + rand_r(seed) % (1 << bits);
}

static void *hold(void *argument) {
    struct holder *holder = argument;
    for (int at = 0; at < BLOCKS; at++) {
        size_t size = any_size(&holder->seed);
        switch (at % 3) {
        case 0: holder->blocks[at] = malloc(size); break;
        case 1: holder->blocks[at] = calloc(1, size); break;
        case 2: holder->blocks[at] = realloc(malloc(any_size(&holder->seed)), size); break;
        }
        CHECK(holder->blocks[at]);
        holder->total += class_of(size);
    }
    pthread_barrier_wait(&all_held);
    for (int at = 0; at < BLOCKS; at++) free(holder->blocks[at]);
    return NULL;
}

int main(int count, char **arguments) {
    int threads = count > 1 ? atoi(arguments[1]) : 1;
    size_t total = 0;
    CHECK(threads >= 1 && threads <= MOST_THREADS);
    pthread_barrier_init(&all_held, NULL, threads);
    for (int at = 1; at < threads; at++) {
        holders[at].seed = at;
        CHECK(pthread_create(&holders[at].thread, NULL, hold, &holders[at]) == 0);
    }
    hold(&holders[0]);
    for (int at = 1; at < threads; at++) pthread_join(holders[at].thread, NULL);
    for (int at = 0; at < threads; at++) total += holders[at].total;
    printf("%zu\n", total);
}
