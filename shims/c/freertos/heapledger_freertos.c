/* The port for FreeRTOS 11 on one core. Compile it in place of heap_4.c, with portable/MemMang on
 * the include path. For several regions, define HEAPLEDGER_FREERTOS_HEAP as "heap_5.c". */

#ifndef HEAPLEDGER_FREERTOS_HEAP
#define HEAPLEDGER_FREERTOS_HEAP "heap_4.c"
#endif

/* The heap's source is included, so that its header and its rounding are known and not guessed. */
#define pvPortMalloc heapledger_uncounted_malloc
#define pvPortCalloc heapledger_uncounted_calloc
#define vPortFree heapledger_uncounted_free
#include HEAPLEDGER_FREERTOS_HEAP
#undef pvPortMalloc
#undef pvPortCalloc
#undef vPortFree

#include "heapledger_freertos.h"
#include "heapledger_port.h"

#ifndef HEAPLEDGER_FREERTOS_CONFIG_H
#error "include heapledger_freertos_config.h at the end of FreeRTOSConfig.h"
#endif
#if configNUMBER_OF_CORES > 1
#error "this port is for one core"
#endif

/* FreeRTOS lets no handler allocate, so suspending the scheduler is enough, and interrupts stay on. */
uintptr_t heapledger_port_lock(void) {
    vTaskSuspendAll();
    return 0;
}

void heapledger_port_unlock(uintptr_t state) {
    (void)state;
    (void)xTaskResumeAll();
}

uint8_t heapledger_port_interrupt_level(void) { return 0; }

void heapledger_port_abort(void) {
    configASSERT(0);
    portDISABLE_INTERRUPTS();
    for (;;) {
    }
}

/* A live block's link to the next free one is unused, so its top 16 bits hold the owner, and the
 * block keeps its size. On a little-endian machine, a write past the end of the block before it
 * reaches the other bits first, which the heap checks on each free. */
#define OWNER_SHIFT (8 * sizeof(uintptr_t) - 16)

static BlockLink_t *header_of(const void *block) {
    return (BlockLink_t *)((uintptr_t)block - xHeapStructSize);
}

/* Adds the owner to a header, or takes it out again. */
static void toggle_owner(BlockLink_t *header, uint16_t owner) {
    uintptr_t link = (uintptr_t)header->pxNextFreeBlock;
    header->pxNextFreeBlock = (BlockLink_t *)(link ^ (uintptr_t)owner << OWNER_SHIFT);
}

size_t heapledger_port_most_cost(size_t size) {
    size_t rounded = (size + portBYTE_ALIGNMENT_MASK) & ~(size_t)portBYTE_ALIGNMENT_MASK;
    /* The heap leaves a remainder with the block if it is too small to stand alone. */
    return xHeapStructSize + rounded + heapMINIMUM_BLOCK_SIZE;
}

void *heapledger_port_alloc(size_t size, uint16_t owner) {
    void *block = heapledger_uncounted_malloc(size);
    if (block != NULL) {
        toggle_owner(header_of(block), owner);
    }
    return block;
}

size_t heapledger_port_cost(const void *block) {
    return header_of(block)->xBlockSize & ~heapBLOCK_ALLOCATED_BITMASK;
}

uint16_t heapledger_port_free(void *block) {
    BlockLink_t *header = header_of(block);
    uintptr_t unowned = (uintptr_t)heapPROTECT_BLOCK_POINTER(NULL);
    uint16_t owner = (uint16_t)(((uintptr_t)header->pxNextFreeBlock ^ unowned) >> OWNER_SHIFT);
    toggle_owner(header, owner);
    heapledger_uncounted_free(block);
    return owner;
}

void *pvPortMalloc(size_t size) { return heapledger_malloc(size); }

void vPortFree(void *block) { heapledger_free(block); }

void *pvPortCalloc(size_t count, size_t size) {
    void *block = heapMULTIPLY_WILL_OVERFLOW(count, size) ? NULL : heapledger_malloc(count * size);
    return block == NULL ? NULL : memset(block, 0, count * size);
}

struct creation {
    TaskFunction_t code;
    const char *name;
    configSTACK_DEPTH_TYPE stack_depth;
    void *parameters;
    UBaseType_t priority;
    TaskHandle_t *task;
    BaseType_t result;
};

static void create(void *argument) {
    struct creation *c = argument;
    c->result = xTaskCreate(c->code, c->name, c->stack_depth, c->parameters, c->priority, c->task);
}

BaseType_t heapledger_task_create(const heapledger_tracker *tracker, TaskFunction_t code,
                                  const char *name, configSTACK_DEPTH_TYPE stack_depth,
                                  void *parameters, UBaseType_t priority, TaskHandle_t *task) {
    struct creation creation = {
        code, name, stack_depth, parameters, priority, task, errCOULD_NOT_ALLOCATE_REQUIRED_MEMORY,
    };
    (void)heapledger_call(tracker, create, &creation);
    return creation.result;
}
