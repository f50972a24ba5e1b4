/* A heap of one PE with no teams and no room to speak of, which no setting or launcher has a say
 * in. It gives the library's own kernels a proxy for files. */
#include "heap/heap.h"

#include <stdlib.h>

static ww_status open_alone(ww_heap *heap) {
    heap->cards = calloc(1, sizeof *heap->cards);
    if (!heap->cards) {
        return ww_fail_memory();
    }
    WW_TRY(heap->gpu ? ww_gpu_heap_open(&heap->driver, heap->gpu) : WW_OK);
    heap->pe.flags = WWI_ALL_MAPPED | (heap->gpu ? WWI_VMM : 0);
    heap->pe.size = 4096;
    heap->pe.stride = ww_heap_stride(heap, false);
    int memory = -1;
    ww_status status = ww_heap_memory_create(&memory, heap);
    ww_descriptor_close(&memory);
    WW_TRY(status);
    heap->peers[0] = (wwi_peer){true, true, WWI_NO_ENDPOINT};
    return ww_heap_publish_state(heap, false);
}

ww_status ww_heap_create_private(ww_heap **heap, ww_context *context) {
    WW_TRY(ww_context_enter(context));
    ww_status status = ww_heap_new(heap, context, 0, 1);
    status = status == WW_OK ? open_alone(*heap) : status;
    ww_context_leave(context);
    if (status != WW_OK) {
        ww_heap_destroy(*heap);
        *heap = NULL;
    }
    return status;
}
