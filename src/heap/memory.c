/* A PE's memory, and its mappings of the others'. On a GPU they lie in one window at equal steps,
 * so that a kernel finds a peer with no look-up. */
#include "heap/heap.h"

#include "base/numbers.h"
#include "heap/extras.h"
#include "heap/mail.h"
#include "heap/shared_memory.h"
#include "platform/topology.h"

#include <errno.h>
#include <sys/mman.h>
#include <warpway/text.h>

_Static_assert(sizeof(wwi_state) <= WWI_STATE_ROOM, "the state fits its room");
_Static_assert(offsetof(wwi_team, inboxes) % 4096 == 0, "inboxes are aligned");
_Static_assert(offsetof(wwi_team, proposals) % 16 == 0, "proposals are aligned");

static ww_status create_on_gpu(int *descriptor, ww_heap *heap) {
    ww_pe *pe = &heap->pe;
    WW_TRY(ww_gpu_stream_create(&heap->stream));
    char *view = NULL;
    WW_TRY(ww_gpu_pin(&view, heap->gpu, heap->pinned, sizeof *heap->pinned, false));
    heap->pinned_view = (ww_pinned *)view;
    WW_TRY(ww_vmm_reserve(&pe->window, &heap->driver, pe->stride * (uint64_t)pe->count));
    ww_status status = ww_vmm_create(&heap->memory, &heap->driver, pe->stride);
    if (status == WW_ERR_NO_MEMORY) {
        return ww_fail(status, "%s has no room for a heap of %s; lower WARPWAY_HEAP_SIZE",
                       heap->context->device, ww_size_format(pe->stride).text);
    }
    WW_TRY(status);
    char *own = pe->window + (pe->stride * (uint64_t)pe->number);
    WW_TRY(ww_vmm_map(&heap->driver, own, pe->stride, heap->memory));
    heap->bases[pe->number] = own;
    return ww_vmm_export(descriptor, heap->memory);
}

static ww_status create_on_host(int *descriptor, ww_heap *heap) {
    /* Pages come as they are touched, so too large a heap would end in a kill and not an error. */
    uint64_t capacity = ww_host_capacity("");
    if (heap->pe.size > capacity) {
        return ww_fail(WW_ERR_NO_MEMORY,
                       "a heap of %s is more than the %s of host memory; lower WARPWAY_HEAP_SIZE",
                       ww_size_format(heap->pe.size).text, ww_size_format(capacity).text);
    }
    heap->pe.window = (char *)heap->bases;
    WW_TRY(ww_shared_create(descriptor, heap->pe.stride));
    return ww_heap_memory_map(heap, heap->pe.number, *descriptor);
}

static uint64_t own_use(const ww_heap *heap) {
    return WWI_STATE_ROOM + ((heap->pe.flags >> WWI_TEAMS_SHIFT) * sizeof(wwi_team));
}

ww_status ww_heap_memory_plan(ww_heap *heap) {
    const ww_settings *settings = &heap->context->settings;
    ww_pe *pe = &heap->pe;
    WW_TRY(heap->gpu ? ww_gpu_heap_open(&heap->driver, heap->gpu) : WW_OK);
    WW_TRY(ww_heap_fabric_prepare(heap));
    ww_heap_multicast_prepare(heap);
    pe->size = ww_round_up(settings->heap_size, 4096);
    return WW_OK;
}

uint64_t ww_heap_stride(const ww_heap *heap, bool spans_nodes) {
    uint64_t scratch = spans_nodes ? (uint64_t)WWI_SCRATCH_AREAS * WWI_SCRATCH_SIZE : 0;
    return ww_round_up(heap->pe.size + own_use(heap) + scratch + sizeof(ww_mail),
                       heap->gpu ? heap->driver.granularity : WW_HUGE_PAGE);
}

ww_status ww_heap_memory_create(int *descriptor, ww_heap *heap) {
    ww_pe *pe = &heap->pe;
    void *pinned = mmap(NULL, sizeof *heap->pinned, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pinned == MAP_FAILED) {
        return ww_fail_memory();
    }
    heap->pinned = pinned;
    /* After a fork, the first write would move a page away from under the GPU. */
    madvise(pinned, sizeof *heap->pinned, MADV_DONTFORK);
    WW_TRY(heap->gpu ? create_on_gpu(descriptor, heap) : create_on_host(descriptor, heap));
    pe->base = heap->bases[pe->number];
    WW_TRY(ww_heap_clear(heap, ww_mail_of(heap), sizeof(ww_mail)));
    return ww_heap_clear(heap, wwi_state_of(pe), own_use(heap));
}

ww_status ww_heap_memory_map(ww_heap *heap, int pe, int descriptor) {
    uint64_t size = heap->pe.stride;
    if (!heap->gpu) {
        return ww_shared_map(&heap->bases[pe], descriptor, size);
    }
    char *place = heap->pe.window + (size * (uint64_t)pe);
    ww_vmm_handle handle = 0;
    ww_status status = ww_vmm_import(&handle, descriptor);
    if (status == WW_OK) {
        status = ww_vmm_map(&heap->driver, place, size, handle);
        ww_vmm_release(handle);
    }
    if (status != WW_OK) {
        return ww_fail_native(WW_ERR_UNAVAILABLE, ww_error_native(),
                              "PE %d's heap cannot be mapped: %s; the GPUs must have peer access, "
                              "and be visible to each other's processes",
                              pe, ww_error_message());
    }
    heap->bases[pe] = place;
    return WW_OK;
}

void ww_heap_memory_release(ww_heap *heap) {
    ww_network_close(heap->network);
    ww_file_proxy_close(heap->files);
    ww_heap_multicast_stop(heap);
    ww_heap_fabric_stop(heap);
    for (int pe = 0; pe < heap->pe.count; pe++) {
        if (heap->bases[pe] && heap->gpu) {
            ww_vmm_unmap(heap->bases[pe], heap->pe.stride);
        } else if (heap->bases[pe]) {
            ww_shared_unmap(heap->bases[pe]);
        }
    }
    if (heap->memory) {
        ww_vmm_release(heap->memory);
    }
    if (heap->gpu && heap->pe.window) {
        ww_vmm_unreserve(heap->pe.window, heap->pe.stride * (uint64_t)heap->pe.count);
    }
    if (heap->pinned_view) {
        ww_gpu_unpin(heap->gpu, heap->pinned);
    }
    if (heap->stream) {
        ww_gpu_stream_destroy(heap->stream);
    }
    if (heap->pinned) {
        munmap(heap->pinned, sizeof *heap->pinned);
    }
    ww_gpu_heap_close(&heap->driver);
}

ww_status ww_heap_clear(ww_heap *heap, void *start, uint64_t size) {
    /* A NIC would go on using pages that were given back. */
    if (!heap->gpu && (heap->pe.flags & WWI_VERBS)) {
        memset(start, 0, size);
        return WW_OK;
    }
    if (!heap->gpu) {
        ww_shared_clear(start, size);
        return WW_OK;
    }
    WW_TRY(ww_heap_finish(heap, heap->stream));
    WW_TRY(ww_gpu_stream_clear(heap->stream, start, size));
    return ww_heap_finish(heap, heap->stream);
}

/* Queued behind a waiting kernel, a copy could hold up the copies of the PE that it waits for. */
static ww_status copy(ww_heap *heap, void *destination, const void *source, uint64_t size) {
    if (!heap->gpu) {
        memcpy(destination, source, size);
        return WW_OK;
    }
    WW_TRY(ww_heap_finish(heap, heap->stream));
    WW_TRY(ww_gpu_stream_copy(heap->stream, destination, source, wwi_row(size)));
    return ww_heap_finish(heap, heap->stream);
}

ww_status ww_heap_write(ww_heap *heap, void *destination, const void *source, uint64_t size) {
    return copy(heap, destination, heap->gpu ? memcpy(heap->pinned->tray, source, size) : source,
                size);
}

ww_status ww_heap_read(ww_heap *heap, void *destination, const void *source, uint64_t size) {
    WW_TRY(copy(heap, heap->gpu ? heap->pinned->tray : destination, source, size));
    if (heap->gpu) {
        memcpy(destination, heap->pinned->tray, size);
    }
    return WW_OK;
}
