/* A library whose constructor runs before the preload's, and before any allocation. MODE says
 * whether it makes many keys, or a fork handler that allocates. */

#include <pthread.h>
#include <string.h>

#include "check.h"

static void allocate(void) {
    for (size_t size = 1; size < 8 * MIB; size *= 3) free(malloc(size));
}

__attribute__((constructor)) static void on_load(void) {
    const char *mode = getenv("MODE");
    pthread_key_t key;
    for (int count = 0; count < 40 && !strcmp(mode, "keys"); count++) pthread_key_create(&key, NULL);
    if (!strcmp(mode, "prepare")) pthread_atfork(allocate, NULL, NULL);
    if (!strcmp(mode, "parent")) pthread_atfork(NULL, allocate, NULL);
    if (!strcmp(mode, "child")) pthread_atfork(NULL, NULL, allocate);
}
