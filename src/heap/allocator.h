/* First fit over a heap's offsets. The same calls give the same offsets on every PE. */
#ifndef WW_HEAP_ALLOCATOR_H
#define WW_HEAP_ALLOCATOR_H

#include "base/containers.h"

typedef struct ww_extent {
    uint64_t offset;
    uint64_t size;
} ww_extent;

typedef struct ww_allocator {
    WW_ARRAY(ww_extent) gaps; /* in order, and never adjacent */
    void *taken;              /* a search tree of ww_extent */
    size_t taken_count;
} ww_allocator;

ww_status ww_allocator_open(ww_allocator *self, uint64_t size);
void ww_allocator_close(ww_allocator *self);

ww_status ww_allocator_take(uint64_t *offset, ww_allocator *self, uint64_t size,
                            uint64_t alignment);
ww_extent ww_allocator_largest_gap(const ww_allocator *self);
bool ww_allocator_has(const ww_allocator *self, uint64_t offset);
/* Cannot fail, and undoes the take exactly. */
void ww_allocator_give(ww_allocator *self, uint64_t offset);

#endif
