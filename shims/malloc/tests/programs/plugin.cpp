// C++ that a C program loads, with its runtime, after it has started. It fills the limit to the brim.

#include <dlfcn.h>
#include <unistd.h>

#include <new>
#include <thread>

#include "check.h"

// The loader holds its lock while this runs, so the thread must not need it.
__attribute__((constructor)) static void start() {
    alarm(60);
    std::thread([] { operator delete[](operator new[](8, std::nothrow)); }).join();

    CHECK(!dlopen("no-such-library.so", RTLD_NOW));
    operator delete(operator new(8, std::nothrow));
    CHECK(dlerror());
}

struct Link {
    Link *next;
};

extern "C" bool survives_bad_alloc() {
    Link *list = nullptr;
    bool survived = false;
    try {
        for (int count = 0; count < 10000000; count++) list = new Link{list};
    } catch (const std::bad_alloc &) {
        survived = new (std::nothrow) char[1 << 20] == nullptr;
    }
    while (Link *first = list) {
        list = first->next;
        delete first;
    }
    return survived;
}
