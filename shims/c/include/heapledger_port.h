/* What heapledger_firmware.o needs from the firmware. freertos/heapledger_freertos.c is a port. */

#ifndef HEAPLEDGER_PORT_H
#define HEAPLEDGER_PORT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Until the matching unlock, nothing else that uses the library may run, and the caller cannot be
 * deleted. Suspend the scheduler, or mask interrupts if handlers allocate. Unlock is given what
 * lock returned. The functions below are called with the lock held. */
uintptr_t heapledger_port_lock(void);
void heapledger_port_unlock(uintptr_t state);

/* 0 in a task. In a handler, a number that no handler it interrupted has, such as its priority. */
uint8_t heapledger_port_interrupt_level(void);

/* The most that a block of `size` bytes can take of the heap, header and rounding included.
 * `size` is at most PTRDIFF_MAX. */
size_t heapledger_port_most_cost(size_t size);

/* A new block or NULL. The port keeps `owner` with the block, such as in its header. */
void *heapledger_port_alloc(size_t size, uint16_t owner);

/* What a live block takes of the heap. Only a shrink changes it, and it is at most the bound above. */
size_t heapledger_port_cost(const void *block);

/* Frees a block, and returns its owner. */
uint16_t heapledger_port_free(void *block);

/* The library has found a fault of its own. This must not return. */
void heapledger_port_abort(void);

/* ---- The rest is optional. heap/heapledger_heap.c defines the heap's part over any allocator. ---- */

/* The live block after a live `block`, or the first if `block` is NULL, or NULL at the end. The order
 * of two live blocks never changes. Without these three functions, a tracker's blocks cannot be listed,
 * freed together, shrunk or handed on, and blocks that outlive their trackers can fill the table. */
void *heapledger_port_next_block(const void *block);
uint16_t heapledger_port_owner(const void *block);
void heapledger_port_set_owner(void *block, uint16_t owner);

/* How much of a live block may be used. It is needed for listing, realloc, usable size and origins. */
size_t heapledger_port_usable_size(const void *block);

/* For realloc: may give the heap back what a block has beyond `size` bytes, and so lower its cost. */
void heapledger_port_shrink(void *block, size_t size);

/* For aligned blocks: heapledger_port_alloc, at a multiple of a power of two. The block's cost is at
 * most heapledger_port_most_cost(size + align). */
void *heapledger_port_alloc_aligned(size_t size, size_t align, uint16_t owner);

#ifdef __cplusplus
}
#endif

#endif
