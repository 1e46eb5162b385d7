/* Allocates nothing, and expects no error to be left over from the start of the process. */

#include <dlfcn.h>
#include <errno.h>

#include "check.h"

int main(void) {
    CHECK(errno == 0 && !dlerror());
    return 0;
}
