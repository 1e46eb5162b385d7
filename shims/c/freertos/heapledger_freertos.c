/* The port for FreeRTOS 11 on one core. Compile it in place of heap_4.c, with portable/MemMang on
 * the include path. For several regions, define HEAPLEDGER_FREERTOS_HEAP as "heap_5.c". */

#ifndef HEAPLEDGER_FREERTOS_HEAP
#define HEAPLEDGER_FREERTOS_HEAP "heap_4.c"
#endif

#define MPU_WRAPPERS_INCLUDED_FROM_API_FILE
#include "heapledger_freertos.h"
#include "heapledger_port.h"

#ifndef HEAPLEDGER_FREERTOS_CONFIG_H
#error "include heapledger_freertos_config.h at the end of FreeRTOSConfig.h"
#endif
#if configNUMBER_OF_CORES > 1
#error "this port is for one core"
#endif
#if portUSING_MPU_WRAPPERS
#error "this port is not for FreeRTOS's MPU ports, whose unprivileged tasks cannot reach the ledger"
#endif

/* Some ports of FreeRTOS define this hook after the configuration has. Deletions would go unheard. */
#ifndef HEAPLEDGER_OWN_HOOKS
#define TEXT_OF(...) #__VA_ARGS__
#define EXPANSION_OF(...) TEXT_OF(__VA_ARGS__)
_Static_assert(sizeof EXPANSION_OF(portCLEAN_UP_TCB(t)) == sizeof EXPANSION_OF(HEAPLEDGER_CLEAN_UP(t)),
               "this port of FreeRTOS takes portCLEAN_UP_TCB: see TrustZone in docs/c-firmware.md");
#endif

/* The heap's source is included, so that its header and its rounding are known and not guessed. It runs
 * under the library's lock, so it need not suspend the scheduler, and must not call the failure hook. */
static const bool CALLS_FAILURE_HOOK = configUSE_MALLOC_FAILED_HOOK;
void vApplicationMallocFailedHook(void);
void *heapledger_uncounted_malloc(size_t size);
void heapledger_uncounted_free(void *block);
#define pvPortMalloc heapledger_uncounted_malloc
#define pvPortCalloc heapledger_uncounted_calloc
#define vPortFree heapledger_uncounted_free
#define vPortGetHeapStats heapledger_unlocked_heap_stats
#define vTaskSuspendAll() ((void)0)
#define xTaskResumeAll() pdFALSE
#undef configUSE_MALLOC_FAILED_HOOK
#define configUSE_MALLOC_FAILED_HOOK 0
#include HEAPLEDGER_FREERTOS_HEAP
#undef pvPortMalloc
#undef pvPortCalloc
#undef vPortFree
#undef vPortGetHeapStats
#undef vTaskSuspendAll
#undef xTaskResumeAll

void vPortGetHeapStats(HeapStats_t *stats) {
    vTaskSuspendAll();
    heapledger_unlocked_heap_stats(stats);
    (void)xTaskResumeAll();
}

/* FreeRTOS lets no handler allocate, so suspending the scheduler is enough, and interrupts stay on. */
uintptr_t heapledger_port_lock(void) {
    vTaskSuspendAll();
    return 0;
}

/* Whether the heap has failed since the lock was taken. */
static bool has_failed;

void heapledger_port_unlock(uintptr_t state) {
    (void)state;
    if (CALLS_FAILURE_HOOK && has_failed) {
        has_failed = false;
        (void)xTaskResumeAll();
        vApplicationMallocFailedHook();
    } else {
        (void)xTaskResumeAll();
    }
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

/* What the heap leaves in that link. Its protector disguises the null only from FreeRTOS 11.2 on. */
static uintptr_t unowned_link;

static BlockLink_t *header_of(const void *block) {
    return (BlockLink_t *)((uintptr_t)block - xHeapStructSize);
}

static size_t size_of(const BlockLink_t *header) {
    return header->xBlockSize & ~heapBLOCK_ALLOCATED_BITMASK;
}

static size_t rounded(size_t size) {
    return (size + portBYTE_ALIGNMENT_MASK) & ~(size_t)portBYTE_ALIGNMENT_MASK;
}

uint16_t heapledger_port_owner(const void *block) {
    return (uint16_t)(((uintptr_t)header_of(block)->pxNextFreeBlock ^ unowned_link) >> OWNER_SHIFT);
}

void heapledger_port_set_owner(void *block, uint16_t owner) {
    BlockLink_t *header = header_of(block);
    uintptr_t change = (uintptr_t)(heapledger_port_owner(block) ^ owner) << OWNER_SHIFT;
    header->pxNextFreeBlock = (BlockLink_t *)((uintptr_t)header->pxNextFreeBlock ^ change);
}

/* The first header of each of the heap's regions, and then NULL. */
#ifndef HEAPLEDGER_FREERTOS_REGIONS
#define HEAPLEDGER_FREERTOS_REGIONS 8
#endif
static BlockLink_t *regions[HEAPLEDGER_FREERTOS_REGIONS + 1];

/* Until the first allocation, each region is one free block and a header of size 0 that ends it. */
static __attribute__((noinline)) void find_regions(void) {
    (void)heapledger_uncounted_malloc(0); /* That has heap_4 set itself up. */
    BlockLink_t **next = regions;
    for (BlockLink_t *free = &xStart; free != pxEnd;) {
        free = heapPROTECT_BLOCK_POINTER(free->pxNextFreeBlock);
        if (free->xBlockSize != 0) {
            configASSERT(next < &regions[HEAPLEDGER_FREERTOS_REGIONS]);
            *next++ = free;
        }
    }
}

size_t heapledger_port_most_cost(size_t size) {
    /* The heap leaves a remainder with the block if it is too small to stand alone. */
    return xHeapStructSize + rounded(size) + heapMINIMUM_BLOCK_SIZE;
}

void *heapledger_port_alloc(size_t size, uint16_t owner) {
    if (regions[0] == NULL) {
        find_regions();
    }
    void *block = heapledger_uncounted_malloc(size);
    if (block == NULL) {
        has_failed = true;
    } else {
        unowned_link = (uintptr_t)header_of(block)->pxNextFreeBlock;
        header_of(block)->pxNextFreeBlock = (BlockLink_t *)(unowned_link ^ (uintptr_t)owner << OWNER_SHIFT);
    }
    return block;
}

size_t heapledger_port_cost(const void *block) { return size_of(header_of(block)); }

size_t heapledger_port_usable_size(const void *block) {
    return heapledger_port_cost(block) - xHeapStructSize;
}

uint16_t heapledger_port_free(void *block) {
    BlockLink_t *header = header_of(block);
    uintptr_t owner = ((uintptr_t)header->pxNextFreeBlock ^ unowned_link) >> OWNER_SHIFT;
    header->pxNextFreeBlock = (BlockLink_t *)((uintptr_t)header->pxNextFreeBlock ^ owner << OWNER_SHIFT);
    heapledger_uncounted_free(block);
    return (uint16_t)owner;
}

/* A region's blocks lie end to end, and the heap merges free neighbours. So this takes a few steps. */
void *heapledger_port_next_block(const void *block) {
    uintptr_t at = block == NULL ? 0 : (uintptr_t)header_of(block) + heapledger_port_cost(block);
    for (BlockLink_t **region = regions;;) {
        const BlockLink_t *header = (const BlockLink_t *)at;
        if (at == 0 || header->xBlockSize == 0) {
            while (*region != NULL && (uintptr_t)*region <= at) {
                region++;
            }
            if (*region == NULL) {
                return NULL;
            }
            at = (uintptr_t)*region;
        } else if (heapBLOCK_IS_ALLOCATED(header)) {
            return (void *)(at + xHeapStructSize);
        } else {
            at += header->xBlockSize;
        }
    }
}

/* Makes two live blocks of one, and returns the second, which begins `offset` bytes after the first. */
static void *split(void *block, size_t offset) {
    void *second = (uint8_t *)block + offset;
    *header_of(second) = *header_of(block);
    header_of(second)->xBlockSize -= offset;
    header_of(block)->xBlockSize = offset | heapBLOCK_ALLOCATED_BITMASK;
    xNumberOfSuccessfulAllocations++;
    return second;
}

void heapledger_port_shrink(void *block, size_t size) {
    if (heapledger_port_cost(block) > heapledger_port_most_cost(size)) {
        (void)heapledger_port_free(split(block, xHeapStructSize + rounded(size)));
    }
}

/* It takes a larger block, and gives the heap back what lies before and after the aligned part. */
void *heapledger_port_alloc_aligned(size_t size, size_t align, uint16_t owner) {
    if (align <= portBYTE_ALIGNMENT) {
        return heapledger_port_alloc(size, owner);
    }
    void *block = heapledger_port_alloc(size + align + heapMINIMUM_BLOCK_SIZE, owner);
    if (block != NULL && (uintptr_t)block % align != 0) {
        size_t least = heapMINIMUM_BLOCK_SIZE;
        void *front = block;
        block = split(front, least + (0 - ((uintptr_t)front + least)) % align);
        (void)heapledger_port_free(front);
    }
    if (block != NULL) {
        heapledger_port_shrink(block, size);
    }
    return block;
}

/* The parentheses keep the header's macros from recording this file as the caller. */
void *pvPortMalloc(size_t size) { return HEAPLEDGER_FOR_CALLER((heapledger_malloc)(size)); }

void *pvPortCalloc(size_t count, size_t size) {
    return HEAPLEDGER_FOR_CALLER((heapledger_calloc)(count, size));
}

void vPortFree(void *block) { heapledger_free(block); }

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
