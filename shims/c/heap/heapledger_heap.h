/* What heapledger_heap.c needs from the firmware's allocator. Both are called with the lock held. */

#ifndef HEAPLEDGER_HEAP_H
#define HEAPLEDGER_HEAP_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* A new block that is aligned for a pointer, or NULL. It must not wait. */
void *heapledger_heap_alloc(size_t size);

void heapledger_heap_free(void *block);

#ifdef __cplusplus
}
#endif

#endif
