/* Loads plugin.cpp privately, as Python loads an extension. */

#include <dlfcn.h>
#include <stdbool.h>

#include "check.h"

int main(int count, char **arguments) {
    CHECK(count == 2 && !dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD));
    void *plugin = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
    CHECK(plugin);
    bool (*survives_bad_alloc)(void) = dlsym(plugin, "survives_bad_alloc");
    CHECK(survives_bad_alloc());
}
