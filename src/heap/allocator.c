#include "heap/allocator.h"

#include "base/numbers.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/text.h>

#define GRAIN 256

static int by_offset(const void *a, const void *b) {
    return ww_compare(((const ww_extent *)a)->offset, ((const ww_extent *)b)->offset);
}

ww_status ww_allocator_open(ww_allocator *self, uint64_t size) {
    return WW_APPEND(self->gaps, ((ww_extent){0, size}));
}

void ww_allocator_close(ww_allocator *self) {
    tdestroy(self->taken, free);
    free(self->gaps.items);
}

/* Puts those of two extents that are not empty in the place of `removed` gaps. */
static void splice(ww_allocator *self, size_t index, size_t removed, ww_extent first,
                   ww_extent second) {
    ww_extent *place = self->gaps.items + index;
    size_t added = (size_t)(first.size > 0) + (second.size > 0);
    memmove(place + added, place + removed, (self->gaps.count - index - removed) * sizeof *place);
    self->gaps.count += added - removed;
    if (first.size > 0) {
        *place++ = first;
    }
    if (second.size > 0) {
        *place = second;
    }
}

ww_extent ww_allocator_largest_gap(const ww_allocator *self) {
    ww_extent largest = {0};
    for (size_t i = 0; i < self->gaps.count; i++) {
        largest = self->gaps.items[i].size > largest.size ? self->gaps.items[i] : largest;
    }
    return largest;
}

static ww_status fail_full(const ww_allocator *self, uint64_t size) {
    uint64_t largest = ww_allocator_largest_gap(self).size;
    return ww_fail(WW_ERR_NO_MEMORY,
                   "the heap has no room for %s: its largest gap is %s; raise WARPWAY_HEAP_SIZE",
                   ww_size_format(size).text, ww_size_format(largest).text);
}

/* There is always room for the most gaps that the taken extents could leave. */
static ww_status record(ww_allocator *self, ww_extent extent) {
    ww_extent *node = malloc(sizeof *node);
    if (node) {
        *node = extent;
    }
    if (!node ||
        !ww_array_grow((void *)&self->gaps.items, &self->gaps.capacity, self->taken_count + 1,
                       sizeof extent) ||
        !tsearch(node, &self->taken, by_offset)) {
        free(node);
        return ww_fail_memory();
    }
    self->taken_count++;
    return WW_OK;
}

ww_status ww_allocator_take(uint64_t *offset, ww_allocator *self, uint64_t size,
                            uint64_t alignment) {
    for (size_t i = 0; i < self->gaps.count; i++) {
        ww_extent gap = self->gaps.items[i];
        uint64_t end = gap.offset + gap.size;
        *offset = ww_round_up(gap.offset, ww_max(alignment, GRAIN));
        if (*offset <= end && size <= end - *offset) {
            /* Slivers between like allocations would be searched by every later one. */
            uint64_t after =
                ww_min(*offset + ww_round_up(size, ww_min(ww_max(alignment, GRAIN), 4096)), end);
            WW_TRY(record(self, (ww_extent){*offset, after - *offset}));
            splice(self, i, 1, (ww_extent){gap.offset, *offset - gap.offset},
                   (ww_extent){after, end - after});
            return WW_OK;
        }
    }
    return fail_full(self, size);
}

bool ww_allocator_has(const ww_allocator *self, uint64_t offset) {
    return tfind(&(ww_extent){.offset = offset}, &self->taken, by_offset) != NULL;
}

void ww_allocator_give(ww_allocator *self, uint64_t offset) {
    ww_extent *node = *(ww_extent **)tfind(&(ww_extent){.offset = offset}, &self->taken, by_offset);
    ww_extent freed = *node;
    tdelete(node, &self->taken, by_offset);
    free(node);
    self->taken_count--;
    const ww_extent *gaps = self->gaps.items;
    size_t first = 0;
    while (first < self->gaps.count && gaps[first].offset + gaps[first].size < freed.offset) {
        first++;
    }
    size_t past = first;
    for (uint64_t end = freed.offset + freed.size;
         past < self->gaps.count && gaps[past].offset <= end; past++) {
        freed.offset = ww_min(freed.offset, gaps[past].offset);
        freed.size += gaps[past].size;
    }
    splice(self, first, past - first, freed, (ww_extent){0});
}
