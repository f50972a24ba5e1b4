/* Symmetric allocations and their addresses. */
#include "heap/heap.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <warpway/detail/check.h>

static ww_status allocate(void **memory, ww_heap *heap, uint64_t size, uint64_t alignment) {
    uint64_t offset = 0;
    ww_status status = WW_OK;
    if (alignment > WW_HUGE_PAGE || (alignment & (alignment - 1)) != 0) {
        status =
            ww_fail(WW_ERR_INVALID, "an alignment of %" PRIu64 " is not a power of two up to 2 MiB",
                    alignment);
    } else if (size > 0) {
        status = ww_allocator_take(&offset, &heap->allocator, size, alignment);
    }
    bool taken = status == WW_OK && size > 0;
    /* Before the agreement, after which peers may write to it. */
    status = taken ? ww_heap_clear(heap, heap->pe.base + offset, size) : status;
    ww_proposal proposal = {WW_INTENT_ALLOC, status, {size, alignment}, 0};
    status = ww_heap_agree(heap, WW_TEAM_WORLD, &proposal);
    if (taken && status == WW_OK) {
        *memory = heap->pe.base + offset;
    } else if (taken) {
        ww_allocator_give(&heap->allocator, offset);
    }
    return status;
}

ww_status ww_heap_alloc(void **memory, ww_heap *heap, uint64_t size, uint64_t alignment) {
    WW_REQUIRE(memory);
    *memory = NULL;
    WW_TRY(ww_heap_enter(heap, WW_BLOCKING));
    return ww_heap_leave(heap, WW_BLOCKING, allocate(memory, heap, size, alignment));
}

ww_status ww_heap_free(ww_heap *heap, void *memory) {
    WW_TRY(ww_heap_enter(heap, WW_BLOCKING));
    uint64_t offset = memory ? wwi_offset(&heap->pe, memory) : 0;
    ww_proposal proposal = {WW_INTENT_FREE, WW_OK, {offset, memory != NULL}, 0};
    if (memory && !ww_allocator_has(&heap->allocator, offset)) {
        /* A stray pointer has another offset on each PE, which is no news. */
        proposal.arguments[0] = offset < heap->pe.size ? offset : UINT64_MAX;
        proposal.status = ww_fail(
            WW_ERR_INVALID, "%p is not an allocation of this heap; was it freed already?", memory);
    }
    ww_status status = ww_heap_agree(heap, WW_TEAM_WORLD, &proposal);
    if (memory && status == WW_OK) {
        ww_allocator_give(&heap->allocator, offset);
    }
    return ww_heap_leave(heap, WW_BLOCKING, status);
}

ww_address ww_heap_at(const ww_heap *heap, const void *symmetric, int pe) {
    return heap ? wwi_at(&heap->pe, symmetric, pe) : (ww_address){0};
}

void *ww_heap_pointer(const ww_heap *heap, ww_address address) {
    char *base =
        heap && !wwi_check_range(&heap->pe, address, 1) ? heap->bases[wwi_peer_of(address)] : NULL;
    return base ? base + address.offset : NULL;
}
