/* ends MIB HOW: holds that many MiB, or as many as it is given, and then ends in that way. */

#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

int main(int count, char **arguments) {
    CHECK(count == 3);
    size_t bytes = atoi(arguments[1]) * MIB;
    const char *how = arguments[2];
    if (!strcmp(how, "map")) {
        memset(mmap(NULL, bytes, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, bytes);
        return 0;
    }
    if (!strcmp(how, "fork")) {
        free(malloc(4 * bytes));
        if (fork() > 0) return wait(NULL) < 0;
    }
    while (bytes > 0 && malloc(MIB)) bytes -= MIB;
    if (!strcmp(how, "vfork")) {
        if (vfork() == 0) _exit(0);
        CHECK(malloc(8 * MIB));
    }
    if (!strcmp(how, "abort")) abort();
    if (!strcmp(how, "kill")) raise(SIGKILL);
    if (!strcmp(how, "_exit")) _exit(0);
    if (!strcmp(how, "_Exit")) _Exit(0);
    if (!strcmp(how, "quick_exit")) quick_exit(0);
}
