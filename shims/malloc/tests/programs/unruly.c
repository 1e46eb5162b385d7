/* unruly HOW: does to its descriptors and paths what daemons do. `store` is its own data file. */

#define _GNU_SOURCE
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

static int create(const char *name) {
    int file = open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    CHECK(write(file, "data", 4) == 4 && lseek(file, 0, SEEK_SET) == 0);
    return file;
}

int main(int count, char **arguments) {
    CHECK(count == 2 && malloc(3 * MIB));
    const char *how = arguments[1];
    if (!strcmp(how, "reuse") || !strcmp(how, "reuse-all")) {
        close(2);
        CHECK(create("store") == 2);
        for (int number = 3; how[5] && number < 1024; number++) dup2(2, number);
        /* This earns a warning under a small limit. */
        memset(mmap(NULL, 96 * MIB, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 96 * MIB);
    }
    if (!strcmp(how, "daemon") && fork() == 0) {
        close(1), close(2);
        return getchar() != EOF;
    }
    if (!strcmp(how, "exhaust")) {
        CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32}) == 0);
        while (dup(0) >= 0) continue;
    }
    if (!strcmp(how, "no-room")) CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){0, 0}) == 0);
    if (!strcmp(how, "move")) CHECK(rename("out", "moved") == 0);
    if (!strcmp(how, "link")) {
        create("store");
        CHECK(unlink("out/r") == 0 && symlink("../store", "out/r") == 0);
    }
    if (!strcmp(how, "chroot")) {
        if (geteuid() != 0) unshare(CLONE_NEWUSER);
        if (chroot("out") != 0) fputs("chroot is not allowed here\n", stdout);
    }
}
