// A program may replace only the basic new and delete. The other forms must then call those.

#include <dlfcn.h>

#include <new>

#include "check.h"

alignas(16) static char block[64];
static int news, deletes;

void *operator new(size_t) { return news++, block; }
void operator delete(void *given) noexcept { deletes += given == block; }

int main() {
    CHECK(!dlopen("no-such-library.so", RTLD_NOW));
    operator delete(operator new(8, std::nothrow), 8);
    operator delete[](operator new[](8));
    operator delete[](operator new[](8, std::nothrow), 8);
    CHECK(news == 3 && deletes == 3);
    CHECK(dlerror());
}
