/* signalled HOW: holds 8 MiB after a peak of 20, signals itself, and waits for the report in `r`. */

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

__attribute__((noinline)) void *hold(void) {
    void *block = malloc(8 * MIB);
    CHECK(block);
    return block;
}

int main(int count, char **arguments) {
    CHECK(count == 2);
    alarm(60);
    if (!strcmp(arguments[1], "pthread_exit")) pthread_exit(NULL);
    if (!strcmp(arguments[1], "blocked")) {
        sigset_t signals;
        sigfillset(&signals);
        sigdelset(&signals, SIGALRM);
        sigprocmask(SIG_BLOCK, &signals, NULL);
    }
    if (!strcmp(arguments[1], "child") && fork()) {
        wait(NULL);
        raise(SIGKILL);
    }
    free(malloc(20 * MIB));
    hold();
    kill(getpid(), SIGUSR2);
    /* The profile is written last. Meanwhile the heap's locks are in use. */
    for (struct stat file = {0}; file.st_size == 0; stat("p.folded", &file)) {
        free(malloc(300 * KIB));
        if (fork() == 0) raise(SIGKILL);
        wait(NULL);
    }
    raise(SIGKILL);
}
