/* A port as for another RTOS: a lock, and heapledger_heap.c over an allocator that it knows nothing of. */

#include "checks.h"
#include "heapledger_heap.h"
#include "heapledger_port.h"

uintptr_t heapledger_port_lock(void) {
    vTaskSuspendAll();
    return 0;
}

void heapledger_port_unlock(uintptr_t state) {
    (void)state;
    (void)xTaskResumeAll();
}

uint8_t heapledger_port_interrupt_level(void) { return 0; }

void heapledger_port_abort(void) { fail(__FILE__, __LINE__, "the library aborted"); }

void *heapledger_heap_alloc(size_t size) { return pvPortMalloc(size); }

void heapledger_heap_free(void *block) { vPortFree(block); }
