/* heapledger under FreeRTOS. pvPortMalloc, pvPortCalloc and vPortFree are counted, and so is all
 * that the kernel allocates. A new task starts in the tracker of the code that creates it. */

#ifndef HEAPLEDGER_FREERTOS_H
#define HEAPLEDGER_FREERTOS_H

#include "FreeRTOS.h"
#include "task.h"

#include "heapledger_firmware.h"

#ifdef __cplusplus
extern "C" {
#endif

/* xTaskCreate, for a task in the scope of `tracker`, which pays for its stack and control block
 * too. It fails if they do not fit, or if the tracker is NULL. */
BaseType_t heapledger_task_create(const heapledger_tracker *tracker, TaskFunction_t code,
                                  const char *name, configSTACK_DEPTH_TYPE stack_depth,
                                  void *parameters, UBaseType_t priority, TaskHandle_t *task);

#ifdef __cplusplus
}
#endif

#endif
