/* Has one plug-in keep 8 MiB and unloads it. Then a second, in its place, keeps 4 MiB. */

#include <dlfcn.h>

#include "check.h"

int main(int count, char **arguments) {
    CHECK(count == 3);
    for (int at = 1; at < 3; at++) {
        void *plugin = dlopen(arguments[at], RTLD_NOW);
        void (*hold)(size_t) = dlsym(plugin, "hold");
        hold(8 * MIB / at);
        CHECK(at == 2 || dlclose(plugin) == 0);
    }
}
