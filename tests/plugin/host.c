// A thread uses the plugin, closes it, and only then ends, which runs the ledger's exit hook.

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>

static void *use_plugin(void *path) {
    void *plugin = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!plugin) {
        fprintf(stderr, "%s\n", dlerror());
        return NULL;
    }
    size_t (*work)(size_t) = dlsym(plugin, "plugin_work");
    size_t held = work(100);
    printf("the plugin's tracker held %zu bytes\n", held);
    return dlclose(plugin) == 0 && held == 100 * 8192 ? path : NULL;
}

int main(int count, char **arguments) {
    pthread_t thread;
    void *succeeded = NULL;
    if (count == 2 && pthread_create(&thread, NULL, use_plugin, arguments[1]) == 0) {
        pthread_join(thread, &succeeded);
    }
    return !succeeded;
}
