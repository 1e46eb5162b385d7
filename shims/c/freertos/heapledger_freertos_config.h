/* Include this at the end of FreeRTOSConfig.h. It keeps each task's scope in its control block. */

#ifndef HEAPLEDGER_FREERTOS_CONFIG_H
#define HEAPLEDGER_FREERTOS_CONFIG_H

#if !defined(__ASSEMBLER__) && !defined(__IAR_SYSTEMS_ASM__)

#include "heapledger_firmware.h"

/* The scope takes the last HEAPLEDGER_SCOPE_WORDS of a task's thread-local pointers. An application
 * that has pointers of its own sets HEAPLEDGER_OTHER_POINTERS to their number. */
#ifdef configNUM_THREAD_LOCAL_STORAGE_POINTERS
#error "set HEAPLEDGER_OTHER_POINTERS in place of configNUM_THREAD_LOCAL_STORAGE_POINTERS"
#endif
#ifndef HEAPLEDGER_OTHER_POINTERS
#define HEAPLEDGER_OTHER_POINTERS 0
#endif
#define configNUM_THREAD_LOCAL_STORAGE_POINTERS (HEAPLEDGER_OTHER_POINTERS + HEAPLEDGER_SCOPE_WORDS)

#define HEAPLEDGER_SCOPE_OF(tcb) \
    ((heapledger_scope *)&(tcb)->pvThreadLocalStoragePointers[HEAPLEDGER_OTHER_POINTERS])

/* An application that needs one of these hooks too, as for a tracer, defines HEAPLEDGER_OWN_HOOKS
 * and makes the three calls from its own. */
#define HEAPLEDGER_CLEAN_UP(tcb) heapledger_task_deleted(HEAPLEDGER_SCOPE_OF(tcb))
#ifndef HEAPLEDGER_OWN_HOOKS
#if defined(traceTASK_CREATE) || defined(traceTASK_SWITCHED_IN) || defined(portCLEAN_UP_TCB)
#error "a hook that heapledger needs is taken: see HEAPLEDGER_OWN_HOOKS"
#endif
#define traceTASK_CREATE(tcb) heapledger_task_created(HEAPLEDGER_SCOPE_OF(tcb))
#define traceTASK_SWITCHED_IN() heapledger_task_switched_in(HEAPLEDGER_SCOPE_OF(pxCurrentTCB))
#define portCLEAN_UP_TCB(tcb) HEAPLEDGER_CLEAN_UP(tcb)
#endif

#endif
#endif
