/* A port with only the eight functions that budgets need. The rest of the library must not stop it linking. */

#include "checks.h"
#include "heapledger_port.h"

/* Its one block is never used, so it can be given out again and again. */
static uint64_t only_block;

uintptr_t heapledger_port_lock(void) { return 0; }
void heapledger_port_unlock(uintptr_t state) { (void)state; }
uint8_t heapledger_port_interrupt_level(void) { return 0; }
void heapledger_port_abort(void) { fail(__FILE__, __LINE__, "the library aborted"); }
size_t heapledger_port_most_cost(size_t size) { return size; }
size_t heapledger_port_cost(const void *block) { return (void)block, sizeof only_block; }
void *heapledger_port_alloc(size_t size, uint16_t owner) { return (void)size, (void)owner, &only_block; }
uint16_t heapledger_port_free(void *block) { return (void)block, 0; }

static void leak(void *unused) {
    (void)unused;
    CHECK(heapledger_malloc(sizeof only_block) != NULL);
}

int main(void) {
    heapledger_tracker *tracker;
    unsigned built = 0;
    for (; heapledger_child(heapledger_root(), "leaky", 100, &tracker) == HEAPLEDGER_OK; built++) {
        heapledger_call(tracker, leak, NULL);
        CHECK(heapledger_free_all(tracker) == HEAPLEDGER_NO_WALK);
        heapledger_release(tracker);
    }
    power_off(built == TABLE - 1 && heapledger_used(heapledger_root()) == built * sizeof only_block);
}
