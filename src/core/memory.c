/* Allocating and copying memory, and making streams, on a context's device. */
#include "core/context.h"

#include "base/numbers.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <warpway/memory.h>
#include <warpway/text.h>

ww_status ww_memory_locate(bool *on_gpu, ww_gpu_allocation *known, ww_context *context,
                           const void *start, uint64_t size) {
    if (context->gpu && (uintptr_t)start - known->start >= known->size) {
        WW_TRY(ww_gpu_locate(known, context->gpu, start));
    }
    *on_gpu = known->size > 0;
    uint64_t room = known->start + known->size - (uintptr_t)start;
    if (*on_gpu && size > room) {
        return ww_fail(WW_ERR_INVALID, "%s at %p run %s past the end of their GPU allocation",
                       ww_size_format(size).text, start, ww_size_format(size - room).text);
    }
    return WW_OK;
}

ww_status ww_host_alloc(void **memory, uint64_t size) {
    bool large = size >= WW_HUGE_PAGE;
    if (posix_memalign(memory, large ? WW_HUGE_PAGE : 256, size) != 0) {
        return ww_fail(WW_ERR_NO_MEMORY, "cannot allocate %s of host memory",
                       ww_size_format(size).text);
    }
    /* On small pages, the faults cost more than the copy that fills them. */
    if (large) {
        madvise(*memory, size, MADV_HUGEPAGE);
    }
    return WW_OK;
}

ww_status ww_memory_alloc(void **memory, ww_context *context, uint64_t size) {
    WW_REQUIRE(memory);
    *memory = NULL;
    WW_TRY(ww_context_enter(context));
    size = ww_max(size, 1);
    ww_status status = context->gpu ? ww_gpu_alloc(memory, size) : ww_host_alloc(memory, size);
    ww_context_leave(context);
    return status;
}

void ww_memory_free(ww_context *context, void *memory) {
    if (memory && !context->gpu) {
        free(memory);
    } else if (memory && ww_context_enter(context) == WW_OK) {
        ww_gpu_free(context->gpu, memory);
        ww_context_leave(context);
    }
}

ww_status ww_memory_available(uint64_t *size, ww_context *context) {
    WW_REQUIRE(size);
    WW_TRY(ww_context_enter(context));
    *size = context->gpu ? 0 : ww_host_capacity("");
    ww_status status = context->gpu ? ww_gpu_available(size) : WW_OK;
    ww_context_leave(context);
    return status;
}

static ww_status copy_with_gpu(ww_gpu *gpu, void *destination, const void *source, uint64_t size) {
    WW_TRY(ww_gpu_stream_wait(gpu, NULL, NULL, NULL));
    WW_TRY(ww_gpu_copy(gpu, WW_GPU_COPIES, destination, source, size));
    return ww_gpu_queue_wait(gpu, WW_GPU_COPIES);
}

ww_status ww_memory_copy(ww_context *context, void *destination, const void *source,
                         uint64_t size) {
    if (size == 0) {
        return WW_OK;
    }
    WW_REQUIRE(destination);
    WW_REQUIRE(source);
    WW_TRY(ww_context_enter(context));
    ww_status status = WW_OK;
    if (context->gpu) {
        status = copy_with_gpu(context->gpu, destination, source, size);
    } else {
        memmove(destination, source, size);
    }
    ww_context_leave(context);
    return status;
}

ww_status ww_cuda_stream_create(void **stream, ww_context *context) {
    WW_REQUIRE(stream);
    *stream = NULL;
    WW_TRY(ww_context_enter(context));
    ww_status status = context->gpu ? ww_gpu_stream_create(stream) : WW_OK;
    ww_context_leave(context);
    return status;
}

void ww_cuda_stream_destroy(ww_context *context, void *stream) {
    if (stream && ww_context_enter(context) == WW_OK) {
        ww_gpu_stream_destroy(stream);
        ww_context_leave(context);
    }
}
