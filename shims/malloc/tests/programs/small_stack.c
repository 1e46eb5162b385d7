/* small_stack THREADS HOW: threads with the least stack allocate until they are refused, and the
 * first to be refused ends the process. Each uses 5 KiB of stack itself, which suits glibc. */

#include <limits.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include "check.h"

__attribute__((noinline)) void *hoard(void *how) {
    volatile char in_use[5 * KIB];
    in_use[0] = 0;
    for (size_t size = 1, held = 0; held < 64 * MIB; held += size, size = size * 7 % 200003) {
        free(calloc(1, size));
        if (!realloc(malloc(8), size)) break;
    }
    if (!strcmp(how, "abort")) abort();
    _exit(in_use[0]);
}

int main(int count, char **arguments) {
    pthread_t thread;
    pthread_attr_t small;
    CHECK(count == 3 && pthread_attr_init(&small) == 0);
    CHECK(pthread_attr_setstacksize(&small, PTHREAD_STACK_MIN) == 0);
    for (int left = atoi(arguments[1]); left > 0; left--) {
        int error = pthread_create(&thread, &small, hoard, arguments[2]);
        CHECK(error == 0 || left < atoi(arguments[1])); /* The first may have filled the limit. */
        if (error) break;
    }
    pause();
}
