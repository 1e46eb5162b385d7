/* Forks while one thread allocates under a stream's lock, and another flushes every stream. */

#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static atomic_bool done;

static void *allocate_in_stream(void *stream) {
    while (!done) {
        flockfile(stream);
        free(malloc(8 * MIB));
        funlockfile(stream);
        usleep(10);
    }
    return NULL;
}

static void *flush(void *unused) {
    while (!done) fflush(NULL), usleep(10);
    return unused;
}

int main(int count, char **arguments) {
    pthread_t threads[2];
    alarm(120);
    CHECK(pthread_create(&threads[0], NULL, allocate_in_stream, fopen("/dev/null", "w")) == 0);
    CHECK(pthread_create(&threads[1], NULL, flush, NULL) == 0);
    for (int left = count > 1 ? atoi(arguments[1]) : 1; left > 0; left--) {
        int status;
        pid_t child = fork();
        if (child == 0) {
            alarm(60);
            _exit(fclose(fopen("/dev/null", "w")));
        }
        CHECK(waitpid(child, &status, 0) == child && status == 0);
    }
    done = 1;
    for (int at = 0; at < 2; at++) pthread_join(threads[at], NULL);
}
