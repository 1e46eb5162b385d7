/* QEMU's mps2-an385, a Cortex-M3: the vectors, a console and two timers. */

#include <stdarg.h>

#include "checks.h"

struct timer {
    uint32_t control, value, reload, clear_interrupt;
};
#define CLOCK ((volatile struct timer *)0x40000000)
#define ALARM ((volatile struct timer *)0x40001000)
#define TIMER_ON 1u
#define TIMER_INTERRUPTS 8u
#define ALARM_IRQ 9
#define NVIC_ENABLE (*(volatile uint32_t *)0xe000e100)
#define NVIC_PRIORITY ((volatile uint8_t *)0xe000e400)

/* The timers tick every 40 ns, and under `-icount shift=6` an instruction takes 64. */
#define TICKS_IN_5_INSTRUCTIONS 8

static void semihost(int operation, const void *argument) {
    register int r0 __asm("r0") = operation;
    register const void *r1 __asm("r1") = argument;
    __asm volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
}

static void put(char c) { semihost(3, &c); }

void to_console(const char *text, size_t length, void *unused) {
    (void)unused;
    for (size_t i = 0; i < length; i++) put(text[i]);
}

static void put_number(unsigned number) {
    if (number > 9) put_number(number / 10);
    put('0' + number % 10);
}

void say(const char *format, ...) {
    va_list values;
    va_start(values, format);
    for (; *format; format++) {
        if (*format != '%') {
            put(*format);
        } else if (*++format == 's') {
            semihost(4, va_arg(values, const char *));
        } else {
            put_number(va_arg(values, unsigned));
        }
    }
    va_end(values);
    put('\n');
}

void power_off(bool passed) {
    for (;;) semihost(0x18, (void *)(passed ? 0x20026 : 0x20023));
}

void fail(const char *file, unsigned line, const char *what) {
    say("FAILED at %s:%u: %s", file, line, what);
    power_off(false);
}

uint32_t instructions(void) { return (uint64_t)~CLOCK->value * 5 / TICKS_IN_5_INSTRUCTIONS; }

static TaskHandle_t sleeper;

void sleep_for_instructions(uint32_t count) {
    sleeper = xTaskGetCurrentTaskHandle();
    ALARM->reload = UINT32_MAX;
    ALARM->value = count * TICKS_IN_5_INSTRUCTIONS / 5;
    ALARM->control = TIMER_ON | TIMER_INTERRUPTS;
    ulTaskNotifyTake(pdTRUE, portMAX_DELAY);
}

static void on_alarm(void) {
    BaseType_t woken = pdFALSE;
    ALARM->control = 0;
    ALARM->clear_interrupt = 1;
    vTaskNotifyGiveFromISR(sleeper, &woken);
    portYIELD_FROM_ISR(woken);
}

static void on_fault(void) { fail(__FILE__, __LINE__, "the processor faulted"); }

int main(void);
extern void (*constructors[])(void), (*constructors_end[])(void);

void reset(void) {
    CLOCK->reload = UINT32_MAX;
    CLOCK->control = TIMER_ON;
    NVIC_PRIORITY[ALARM_IRQ] = configMAX_SYSCALL_INTERRUPT_PRIORITY;
    NVIC_ENABLE = 1u << ALARM_IRQ;
    for (void (**each)(void) = constructors; each < constructors_end; each++) (*each)();
    main();
}

void vPortSVCHandler(void), xPortPendSVHandler(void), xPortSysTickHandler(void), stack_top(void);

__attribute__((section(".vectors"), used)) static void (*const VECTORS[])(void) = {
    stack_top, reset, on_fault, on_fault, on_fault, on_fault, on_fault,
    [11] = vPortSVCHandler,
    [14] = xPortPendSVHandler,
    [15] = xPortSysTickHandler,
    [16 + ALARM_IRQ] = on_alarm,
};
