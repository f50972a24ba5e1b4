/* Host memory that a store's kernels reach. */
#include "kv/store.h"

#include "base/numbers.h"

#include <sys/mman.h>
#include <unistd.h>
#include <warpway/text.h>

/* What one worker faults in at a time. */
#define STEP (4 * WW_MIB)

static void fault_in(void *argument, size_t step) {
    const ww_kv_memory *memory = argument;
    uint64_t end = ww_min((step + 1) * STEP, memory->size);
    for (uint64_t at = step * STEP; at < end; at += (uint64_t)getpagesize()) {
        memory->host[at] = 0;
    }
}

ww_status ww_kv_memory_open(ww_kv_memory *memory, ww_context *context, uint64_t size) {
    /* Touching more than there is would end in a kill and not an error. */
    uint64_t capacity = size > STEP ? ww_host_capacity("") : STEP;
    if (size > capacity) {
        return ww_fail(WW_ERR_NO_MEMORY, "%s is more than the %s of host memory",
                       ww_size_format(size).text, ww_size_format(capacity).text);
    }
    ww_kv_memory made = {.size = ww_round_up(size, (uint64_t)getpagesize())};
    made.view = made.host = ww_pages_alloc(made.size, context->crew.staging.numa_node);
    if (!made.host) {
        return ww_fail(WW_ERR_NO_MEMORY, "cannot allocate %s of host memory",
                       ww_size_format(size).text);
    }
    /* Copy-on-write after a fork would part the process from the pages that the GPU uses. */
    madvise(made.host, made.size, MADV_DONTFORK);
    ww_workers_for_each(&context->crew.workers, ww_divide_up(made.size, STEP), fault_in, &made);
    ww_status status =
        context->gpu ? ww_gpu_pin(&made.view, context->gpu, made.host, made.size, false) : WW_OK;
    if (status != WW_OK) {
        munmap(made.host, made.size);
        return status;
    }
    *memory = made;
    return WW_OK;
}

void ww_kv_memory_close(ww_kv_memory *memory, ww_context *context) {
    if (memory->host && context->gpu) {
        ww_gpu_unpin(context->gpu, memory->host);
    }
    if (memory->host && !ww_gpu_stuck(context->gpu)) {
        munmap(memory->host, memory->size);
    }
    *memory = (ww_kv_memory){0};
}
