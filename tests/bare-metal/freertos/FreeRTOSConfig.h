#define configCPU_CLOCK_HZ 25000000
#define configTICK_RATE_HZ 1000
#define configTICK_TYPE_WIDTH_IN_BITS TICK_TYPE_WIDTH_32_BITS
#define configUSE_PREEMPTION 1
#define configUSE_IDLE_HOOK 0
#define configUSE_TICK_HOOK 0
#define configMAX_PRIORITIES 4
#define configMINIMAL_STACK_SIZE 128
#ifndef configTOTAL_HEAP_SIZE
#define configTOTAL_HEAP_SIZE (48 * 1024)
#endif
#define configKERNEL_INTERRUPT_PRIORITY 255
#define configMAX_SYSCALL_INTERRUPT_PRIORITY 0x80
#define INCLUDE_xTaskGetSchedulerState 1
#define INCLUDE_vTaskDelay 1
#define INCLUDE_vTaskDelete 1
#define INCLUDE_vTaskSuspend 1

_Noreturn void fail(const char *file, unsigned line, const char *what);
#define configASSERT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition))

#ifdef CHECKS_IMAGE
#define configUSE_MUTEXES 1
#define configCHECK_FOR_STACK_OVERFLOW 2
#define configUSE_MALLOC_FAILED_HOOK 1

/* The checks keep their own list of the heap's live blocks. */
void note_malloc(void *block);
void note_free(void *block);
#define traceMALLOC(block, size) note_malloc(block)
#define traceFREE(block, size) note_free(block)
#endif

#ifdef TIMES_LOCK
void note_suspend(void);
void note_resume(void);
#define traceRETURN_vTaskSuspendAll() note_suspend()
#define traceENTER_xTaskResumeAll() note_resume()
#endif

/* What docs/c-firmware.md prescribes for TrustZone. */
#ifdef HEAPLEDGER_OWN_HOOKS
#define traceTASK_CREATE(tcb) heapledger_task_created(HEAPLEDGER_SCOPE_OF(tcb))
#define traceTASK_SWITCHED_IN() heapledger_task_switched_in(HEAPLEDGER_SCOPE_OF(pxCurrentTCB))
#define traceTASK_DELETE(tcb) heapledger_task_deleted(HEAPLEDGER_SCOPE_OF(tcb))
#endif

#ifndef WITHOUT_LEDGER
#include "heapledger_freertos_config.h"
#endif
