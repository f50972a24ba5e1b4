/* Allocating, copying and checking memory on a context's device. */
#include "core/context.h"

#include "base/numbers.h"

#include <isa-l/crc.h>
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

static ww_status allocate_on_host(void **memory, uint64_t size) {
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
    ww_status status = context->gpu ? ww_gpu_alloc(memory, size) : allocate_on_host(memory, size);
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
    ww_gpu_event *copied = NULL;
    WW_TRY(ww_gpu_event_create(&copied));
    ww_status status = ww_gpu_copy(gpu, WW_GPU_COPIES, destination, source, size);
    if (status == WW_OK) {
        status = ww_gpu_event_record(gpu, copied, WW_GPU_COPIES);
    }
    if (status == WW_OK) {
        status = ww_gpu_event_wait(gpu, copied);
    }
    ww_gpu_event_destroy(copied);
    return status;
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

/* GPU memory comes back through a staging slot, a chunk at a time. */
static ww_status checksum(uint32_t *crc, ww_context *context, const char *memory, uint64_t size) {
    bool on_gpu = false;
    WW_TRY(ww_memory_locate(&on_gpu, &(ww_gpu_allocation){0}, context, memory, size));
    if (context->gpu) {
        WW_TRY(ww_gpu_stream_wait(context->gpu, NULL, NULL, NULL));
    }
    ww_slot *slot = NULL;
    if (on_gpu) {
        WW_TRY(ww_staging_take(&slot, &context->staging, 0));
    }
    ww_status status = WW_OK;
    uint32_t state = UINT32_MAX;
    for (uint64_t at = 0; at < size && status == WW_OK; at += context->settings.chunk_size) {
        uint64_t step = ww_min(size - at, context->settings.chunk_size);
        if (slot) {
            status = copy_with_gpu(context->gpu, slot->host, memory + at, step);
        }
        state = crc32_iscsi((unsigned char *)(slot ? slot->host : memory + at), (int)step, state);
    }
    ww_staging_return(&context->staging, slot);
    *crc = ~state;
    return status;
}

ww_status ww_memory_crc32c(uint32_t *crc, ww_context *context, const void *memory, uint64_t size) {
    WW_REQUIRE(crc);
    *crc = 0;
    if (size == 0) {
        return WW_OK;
    }
    WW_REQUIRE(memory);
    WW_TRY(ww_context_enter(context));
    ww_status status = checksum(crc, context, memory, size);
    ww_context_leave(context);
    return status;
}
