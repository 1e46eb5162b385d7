/* The heap's part of a port, over any allocator that has no walk and no room for an owner. It puts a
 * header before each block, which holds the owner and keeps the live blocks in a list. */

#include "heapledger_heap.h"
#include "heapledger_port.h"

/* What the allocator itself adds to a block. It counts towards limits. */
#ifndef HEAPLEDGER_HEAP_OVERHEAD
#define HEAPLEDGER_HEAP_OVERHEAD (2 * sizeof(void *))
#endif

struct header {
    struct header *newer, *older;
    void *start; /* What the allocator gave. */
    size_t taken; /* What the allocator was asked for. */
    uint16_t owner;
};

static struct header *newest;

static struct header *header_of(const void *block) { return (struct header *)(uintptr_t)block - 1; }

/* The allocator's blocks are aligned for a header, so only a greater alignment needs padding. */
static size_t with_header(size_t size, size_t align) {
    return sizeof(struct header) + align - _Alignof(struct header) + size;
}

size_t heapledger_port_most_cost(size_t size) {
    return with_header(size, _Alignof(max_align_t)) + HEAPLEDGER_HEAP_OVERHEAD;
}

void *heapledger_port_alloc_aligned(size_t size, size_t align, uint16_t owner) {
    align = align > _Alignof(max_align_t) ? align : _Alignof(max_align_t);
    size_t taken = with_header(size, align);
    char *start = heapledger_heap_alloc(taken);
    if (start == NULL) {
        return NULL;
    }
    char *block = start + sizeof(struct header);
    block += (0 - (uintptr_t)block) & (align - 1);
    *header_of(block) = (struct header){NULL, newest, start, taken, owner};
    if (newest != NULL) {
        newest->newer = header_of(block);
    }
    newest = header_of(block);
    return block;
}

void *heapledger_port_alloc(size_t size, uint16_t owner) {
    return heapledger_port_alloc_aligned(size, 1, owner);
}

uint16_t heapledger_port_free(void *block) {
    struct header header = *header_of(block);
    *(header.newer == NULL ? &newest : &header.newer->older) = header.older;
    if (header.older != NULL) {
        header.older->newer = header.newer;
    }
    heapledger_heap_free(header.start);
    return header.owner;
}

size_t heapledger_port_cost(const void *block) {
    return header_of(block)->taken + HEAPLEDGER_HEAP_OVERHEAD;
}

size_t heapledger_port_usable_size(const void *block) {
    const struct header *header = header_of(block);
    return header->taken - (size_t)((const char *)block - (const char *)header->start);
}

/* The allocator cannot take part of a block back. */
void heapledger_port_shrink(void *block, size_t size) { (void)block, (void)size; }

void *heapledger_port_next_block(const void *block) {
    struct header *next = block == NULL ? newest : header_of(block)->older;
    return next == NULL ? NULL : next + 1;
}

uint16_t heapledger_port_owner(const void *block) { return header_of(block)->owner; }

void heapledger_port_set_owner(void *block, uint16_t owner) { header_of(block)->owner = owner; }
