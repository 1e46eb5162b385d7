/* A second, plain heap_4: the heap that the ledger is measured against, and a pool of one task's own. */

#include "FreeRTOS.h"

#undef configTOTAL_HEAP_SIZE
#define configTOTAL_HEAP_SIZE 4096

void *pool_malloc(size_t size);
void pool_free(void *block);

#define pvPortMalloc pool_malloc
#define pvPortCalloc pool_calloc
#define vPortFree pool_free
#define vPortHeapResetState pool_reset
#define vPortGetHeapStats pool_stats
#define vPortInitialiseBlocks pool_initialise
#define xPortGetFreeHeapSize pool_free_size
#define xPortGetMinimumEverFreeHeapSize pool_least_free_size
#define xPortResetHeapMinimumEverFreeHeapSize pool_reset_least_free_size
#include "heap_4.c"
