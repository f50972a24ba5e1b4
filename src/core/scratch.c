#include "core/scratch.h"

#include "core/context.h"

#include <stdlib.h>

static ww_scratch *take_idle(ww_scratch_pool *pool, bool on_gpu, uint64_t size) {
    pthread_mutex_lock(&pool->lock);
    ww_scratch **best = NULL;
    for (ww_scratch **link = &pool->idle; *link; link = &(*link)->next) {
        if ((*link)->on_gpu == on_gpu && !(*link)->written_off && (*link)->size >= size &&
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

static ww_status allocate(ww_scratch *scratch, ww_context *context) {
    void **memory = (void **)&scratch->memory;
    WW_TRY(ww_context_enter(context));
    ww_status status = scratch->on_gpu ? ww_gpu_alloc(memory, scratch->size)
                                       : ww_host_alloc(memory, scratch->size);
    ww_context_leave(context);
    return status;
}

ww_status ww_scratch_take(ww_scratch **scratch, ww_context *context, bool on_gpu, uint64_t size) {
    *scratch = take_idle(&context->scratch, on_gpu, size);
    if (*scratch) {
        return WW_OK;
    }
    ww_scratch *made = malloc(sizeof *made);
    if (!made) {
        return ww_fail_memory();
    }
    /* With so few sizes, growing requests leave little behind. */
    *made = (ww_scratch){.size = 64 * WW_KIB, .on_gpu = on_gpu};
    while (made->size < size) {
        made->size *= 4;
    }
    made->size = ww_min(made->size, ww_max(size, context->settings.window_size));
    ww_status status = allocate(made, context);
    if (status != WW_OK) {
        free(made);
        return status;
    }
    context->scratch.bytes[on_gpu] += made->size;
    *scratch = made;
    return WW_OK;
}

void ww_scratch_return(ww_context *context, ww_scratch *scratch, ww_status outcome) {
    if (!scratch) {
        return;
    }
    scratch->written_off = scratch->on_gpu && outcome == WW_ERR_TIMEOUT;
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
        context->scratch.bytes[scratch->on_gpu] -= scratch->size;
        if (!scratch->on_gpu) {
            free(scratch->memory);
        } else if (!scratch->written_off) {
            ww_gpu_free(context->gpu, scratch->memory);
        }
    }
}
