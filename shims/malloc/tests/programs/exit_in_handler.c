/* A signal, as from Ctrl-C, interrupts a loop of malloc and free. Its handler calls exit, and the
 * program's clean-up then uses the heap. */

#include <signal.h>
#include <sys/time.h>
#include <unistd.h>

#include "check.h"

static void *kept[64];

static void clean_up(void) {
    for (int at = 0; at < 64; at++) free(realloc(kept[at], 100));
    puts("cleaned up");
}

static void quit(int signal) { exit(signal != SIGVTALRM); }

int main(void) {
    static void *blocks[512];
    alarm(60);
    free(malloc(32 * MIB));
    for (int at = 0; at < 64; at++) kept[at] = malloc(1000 * at + 1);
    atexit(clean_up);
    signal(SIGVTALRM, quit);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 2000}, NULL);
    for (unsigned random = 1;; random = random * 1664525 + 1013904223) {
        free(blocks[random >> 23]);
        blocks[random >> 23] = malloc(16 + (random >> 8) % 20000);
    }
}
