/* One thread forks while others allocate under glibc's locks: in popen, with many pipes open, and
 * in pthread_atfork, with many handlers. */

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static atomic_bool done;

static void *keep_forking(void *unused) {
    while (!done) {
        pid_t child = fork();
        if (child == 0) _exit(0);
        wait(NULL); /* Any child will do, and some have long ended, so the next fork follows at once. */
    }
    return unused;
}

/* A new thread has no blocks at hand, so it needs the heap's locks. */
static void *open_pipe(void *unused) {
    FILE *pipe = popen("echo x", "r");
    CHECK(pipe && fgetc(pipe) == 'x');
    pclose(pipe);
    return unused;
}

static void *add_handlers(void *unused) {
    for (int left = 20; left > 0; left--) CHECK(pthread_atfork(NULL, NULL, NULL) == 0);
    return unused;
}

int main(void) {
    pthread_t forker, other;
    alarm(60);
    for (int left = 40; left > 0; left--) CHECK(popen("", "r"));
    CHECK(pthread_create(&forker, NULL, keep_forking, NULL) == 0);
    for (int left = 100; left > 0; left--) {
        CHECK(pthread_create(&other, NULL, left % 4 ? open_pipe : add_handlers, NULL) == 0);
        pthread_join(other, NULL);
    }
    done = 1;
    pthread_join(forker, NULL);
}
