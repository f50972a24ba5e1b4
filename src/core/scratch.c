#include "core/scratch.h"

#include "core/context.h"

#include <stdlib.h>
#include <sys/mman.h>

static ww_scratch *take_idle(ww_scratch_pool *pool, ww_scratch_kind kind, uint64_t size) {
    pthread_mutex_lock(&pool->lock);
    ww_scratch **best = NULL;
    for (ww_scratch **link = &pool->idle; *link; link = &(*link)->next) {
        if ((*link)->kind == kind && (*link)->size >= size &&
            (!best || (*link)->size < (*best)->size)) {
            best = link;
        }
    }
    ww_scratch *taken = best ? *best : NULL;
    if (taken) {
        *best = taken->next;
    }
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

static ww_status pin(ww_scratch *scratch, ww_context *context) {
    scratch->memory = ww_pages_alloc(scratch->size, context->crew.staging.numa_node);
    if (!scratch->memory) {
        return ww_fail_memory();
    }
    madvise(scratch->memory, scratch->size, MADV_DONTFORK);
    ww_status status =
        ww_gpu_pin(&scratch->view, context->gpu, scratch->memory, scratch->size, false);
    if (status != WW_OK) {
        munmap(scratch->memory, scratch->size);
    }
    return status;
}

static ww_status allocate(ww_scratch *scratch, ww_context *context) {
    void **memory = (void **)&scratch->memory;
    WW_TRY(ww_context_enter(context));
    ww_status status = scratch->kind == WW_SCRATCH_GPU    ? ww_gpu_alloc(memory, scratch->size)
                       : scratch->kind == WW_SCRATCH_HOST ? ww_host_alloc(memory, scratch->size)
                                                          : pin(scratch, context);
    ww_context_leave(context);
    return status;
}

static void release(const ww_scratch *scratch, ww_gpu *gpu) {
    if (scratch->kind == WW_SCRATCH_HOST) {
        free(scratch->memory);
    } else if (scratch->kind == WW_SCRATCH_GPU) {
        ww_gpu_free(gpu, scratch->memory);
    } else if (scratch->kind == WW_SCRATCH_PINNED && !ww_gpu_stuck(gpu)) {
        ww_gpu_unpin(gpu, scratch->memory);
        munmap(scratch->memory, scratch->size);
    }
}

ww_status ww_scratch_take(ww_scratch **scratch, ww_context *context, ww_scratch_kind kind,
                          uint64_t size) {
    *scratch = take_idle(&context->scratch, kind, size);
    if (*scratch) {
        return WW_OK;
    }
    ww_scratch *made = malloc(sizeof *made);
    if (!made) {
        return ww_fail_memory();
    }
    /* With so few sizes, growing requests leave little behind. */
    *made = (ww_scratch){.size = 64 * WW_KIB, .kind = kind};
    while (made->size < size) {
        made->size *= 2;
    }
    uint64_t usual = context->settings.scratch_size / (kind == WW_SCRATCH_GPU ? 1 : 2);
    made->size = ww_min(made->size, ww_max(size, usual));
    ww_status status = allocate(made, context);
    if (status == WW_ERR_NO_MEMORY && made->size > size) {
        made->size = size;
        status = allocate(made, context);
    }
    if (status != WW_OK) {
        free(made);
        return status;
    }
    context->scratch.bytes[kind == WW_SCRATCH_GPU] += made->size;
    *scratch = made;
    return WW_OK;
}

void ww_scratch_return(ww_context *context, ww_scratch *scratch) {
    if (!scratch) {
        return;
    }
    pthread_mutex_lock(&context->scratch.lock);
    scratch->next = context->scratch.idle;
    context->scratch.idle = scratch;
    pthread_mutex_unlock(&context->scratch.lock);
}

void ww_scratch_trim(ww_context *context) {
    pthread_mutex_lock(&context->scratch.lock);
    ww_scratch *idle = context->scratch.idle;
    context->scratch.idle = NULL;
    pthread_mutex_unlock(&context->scratch.lock);
    for (ww_scratch *scratch = NULL; (scratch = idle); free(scratch)) {
        idle = scratch->next;
        context->scratch.bytes[scratch->kind == WW_SCRATCH_GPU] -= scratch->size;
        release(scratch, context->gpu);
    }
}
