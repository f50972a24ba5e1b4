/* Symmetric allocations and their addresses. */
#include "heap/heap.h"

#include "base/numbers.h"

#include <inttypes.h>
#include <warpway/detail/check.h>

/* From the end of the gap, which allocations reach last. */
ww_extent ww_heap_borrow(ww_heap *heap, uint64_t most) {
    pthread_mutex_lock(&heap->allocator_lock);
    ww_extent gap = ww_allocator_largest_gap(&heap->allocator);
    uint64_t size = ww_round_down(ww_min(gap.size, most), 256);
    ww_extent loan = heap->loan = (ww_extent){gap.offset + gap.size - size, size};
    pthread_mutex_unlock(&heap->allocator_lock);
    return loan;
}

void ww_heap_give_back(ww_heap *heap) {
    pthread_mutex_lock(&heap->allocator_lock);
    heap->loan = (ww_extent){0};
    pthread_mutex_unlock(&heap->allocator_lock);
}

bool ww_heap_is_allocated(ww_heap *heap, ww_extent range) {
    bool allocated = wwi_fits(&heap->pe, range.offset, range.size);
    pthread_mutex_lock(&heap->allocator_lock);
    for (size_t i = 0; allocated && i < heap->allocator.gaps.count; i++) {
        ww_extent gap = heap->allocator.gaps.items[i];
        allocated =
            gap.offset >= range.offset + range.size || gap.offset + gap.size <= range.offset;
    }
    pthread_mutex_unlock(&heap->allocator_lock);
    return allocated;
}

static ww_status take(uint64_t *offset, ww_heap *heap, uint64_t size, uint64_t alignment) {
    pthread_mutex_lock(&heap->allocator_lock);
    ww_status status = ww_allocator_take(offset, &heap->allocator, size, alignment);
    ww_extent loan = heap->loan;
    if (status == WW_OK && loan.size > 0 && *offset < loan.offset + loan.size &&
        loan.offset < *offset + size) {
        ww_allocator_give(&heap->allocator, *offset);
        status = ww_fail(WW_ERR_NO_MEMORY, "another thread has borrowed the heap's free room to "
                                           "move weights; allocate before or after that");
    }
    pthread_mutex_unlock(&heap->allocator_lock);
    return status;
}

static void give(ww_heap *heap, uint64_t offset) {
    pthread_mutex_lock(&heap->allocator_lock);
    ww_allocator_give(&heap->allocator, offset);
    pthread_mutex_unlock(&heap->allocator_lock);
}

static ww_status allocate(void **memory, ww_heap *heap, uint64_t size, uint64_t alignment) {
    uint64_t offset = 0;
    ww_status status = WW_OK;
    if (alignment > WW_HUGE_PAGE || (alignment & (alignment - 1)) != 0) {
        status =
            ww_fail(WW_ERR_INVALID, "an alignment of %" PRIu64 " is not a power of two up to 2 MiB",
                    alignment);
    } else if (size > 0) {
        status = take(&offset, heap, size, alignment);
    }
    bool taken = status == WW_OK && size > 0;
    /* Before the agreement, after which peers may write to it. */
    status = taken ? ww_heap_clear(heap, heap->pe.base + offset, size) : status;
    ww_proposal proposal = {WW_INTENT_ALLOC, status, {size, alignment}, 0};
    status = ww_heap_agree(heap, WW_TEAM_WORLD, &proposal);
    if (taken && status == WW_OK) {
        *memory = heap->pe.base + offset;
    } else if (taken) {
        give(heap, offset);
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
        give(heap, offset);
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
