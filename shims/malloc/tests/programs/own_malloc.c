/* A program whose own malloc wins over a preloaded one. */

#include <stddef.h>
#include <string.h>

static _Alignas(16) char arena[1 << 24];
static size_t taken;

void *malloc(size_t size) {
    void *block = arena + taken;
    taken += (size | 15) + 1;
    return block;
}

void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *block, size_t size) { return block ? memmove(malloc(size), block, size) : malloc(size); }
void free(void *block) { (void)block; }

int main(void) {}
