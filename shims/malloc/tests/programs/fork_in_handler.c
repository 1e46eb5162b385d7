/* A signal interrupts a loop of malloc and free, and its handler forks. Both go on with the loop. */

#include <signal.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static volatile sig_atomic_t forks, is_child;

static void start_timer(void) {
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 1000}, NULL);
}

static void fork_and_wait(int signal) {
    int status;
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        is_child = 1;
        return;
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    if (++forks < 100) start_timer();
}

int main(void) {
    static void *blocks[512];
    alarm(120);
    sigaction(SIGVTALRM, &(struct sigaction){.sa_handler = fork_and_wait}, NULL);
    start_timer();
    for (unsigned random = 1, left = 1000; forks < 100 && left > 0; left -= is_child) {
        random = random * 1664525 + 1013904223;
        free(blocks[random >> 23]);
        CHECK(blocks[random >> 23] = malloc(16 + (random >> 8) % 50000));
    }
}
