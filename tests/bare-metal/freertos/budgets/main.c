/* The least that gives a task a budget. What this has beyond its build WITHOUT_LEDGER is the ledger's. */

#include "checks.h"

static void work(void *unused) {
    (void)unused;
    vPortFree(pvPortMalloc(100));
    power_off(pvPortMalloc(4000) == NULL);
}

int main(void) {
    TaskHandle_t task;
#ifdef WITHOUT_LEDGER
    xTaskCreate(work, "first", WORKER_STACK, NULL, WORKER_PRIORITY, &task);
    vTaskDelete(task);
    xTaskCreate(work, "second", WORKER_STACK, NULL, WORKER_PRIORITY, &task);
#else
    heapledger_tracker *radio;
    heapledger_child(heapledger_root(), "radio", 4096, &radio);
    heapledger_task_create(radio, work, "first", WORKER_STACK, NULL, WORKER_PRIORITY, &task);
    vTaskDelete(task);
    heapledger_task_create(radio, work, "second", WORKER_STACK, NULL, WORKER_PRIORITY, &task);
#endif
    vTaskStartScheduler();
}
