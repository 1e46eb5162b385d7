/* Opens a plug-in that binds to its own dependencies first, and then takes `free` from glibc by
 * name, as Python's ctypes does. */

#define _GNU_SOURCE
#include <dlfcn.h>

#include "check.h"

int main(int count, char **arguments) {
    CHECK(count == 2 && dlopen(arguments[1], RTLD_NOW | RTLD_DEEPBIND));
    void (*release)(void *) = dlsym(dlopen("libc.so.6", RTLD_NOW), "free");
    release(malloc(100));
}
