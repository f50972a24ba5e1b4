#include "core/snapshot.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/trace.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
#include <warpway/text.h>

/* What one worker faults in or copies at a time. */
#define STEP (4 * WW_MIB)

void ww_snapshot_pool_init(ww_snapshot_pool *pool) {
    *pool =
        (ww_snapshot_pool){.lock = PTHREAD_MUTEX_INITIALIZER, .released = PTHREAD_COND_INITIALIZER};
}

static void free_memory(ww_context *context) {
    ww_snapshot_pool *pool = &context->snapshots;
    if (pool->view) {
        ww_gpu_unpin(context->gpu, pool->host);
    }
    if (pool->host && !ww_gpu_stuck(context->gpu)) {
        munmap(pool->host, pool->size);
    }
    pool->host = pool->view = NULL;
    pool->size = 0;
}

void ww_snapshot_pool_trim(ww_context *context) {
    ww_snapshot_pool *pool = &context->snapshots;
    pthread_mutex_lock(&pool->lock);
    if (!pool->held) {
        free_memory(context);
    }
    pthread_mutex_unlock(&pool->lock);
}

/* Whoever holds the pool is at work, under deadlines of its own. */
ww_status ww_snapshot_acquire(ww_context *context, const ww_io_options *options) {
    ww_io_options given;
    WW_TRY(ww_options_copy(&given, sizeof given, options));
    WW_TRY(ww_context_check(context));
    ww_snapshot_pool *pool = &context->snapshots;
    for (;;) {
        pthread_mutex_lock(&pool->lock);
        if (pool->held) {
            ww_nap(&pool->released, &pool->lock);
        }
        bool taken = !pool->held;
        pool->held = true;
        pthread_mutex_unlock(&pool->lock);
        if (taken) {
            return WW_OK;
        }
        if (given.progress && !given.progress(given.progress_user, 0, 1)) {
            return ww_fail(WW_ERR_CANCELED, "canceled by the progress callback");
        }
    }
}

void ww_snapshot_release(ww_context *context) {
    ww_snapshot_pool *pool = &context->snapshots;
    pthread_mutex_lock(&pool->lock);
    pool->held = false;
    pthread_cond_signal(&pool->released);
    pthread_mutex_unlock(&pool->lock);
}

static void fault_in(void *argument, size_t step) {
    ww_snapshot_pool *pool = argument;
    uint64_t end = ww_min((step + 1) * STEP, pool->size);
    for (uint64_t at = step * STEP; at < end; at += (uint64_t)getpagesize()) {
        pool->host[at] = 0;
    }
}

static ww_status make_room(ww_context *context, uint64_t size) {
    ww_snapshot_pool *pool = &context->snapshots;
    if (pool->host && size <= pool->size) {
        return WW_OK;
    }
    free_memory(context);
    /* A little to spare, so that a checkpoint that grows slightly is not pinned all over again. */
    size = ww_max(ww_min(size + (size / 64), context->settings.snapshot_size), ww_max(size, 1));
    pool->host = ww_pages_alloc(size, context->crew.staging.numa_node);
    if (!pool->host) {
        return ww_fail(WW_ERR_NO_MEMORY,
                       "cannot allocate %s for a snapshot; lower WARPWAY_SNAPSHOT_SIZE",
                       ww_size_format(size).text);
    }
    pool->size = size;
    madvise(pool->host, size, MADV_DONTFORK);
    if (!context->gpu) {
        return WW_OK;
    }
    ww_workers_for_each(&context->crew.workers, (size + STEP - 1) / STEP, fault_in, pool);
    char *view = NULL;
    ww_status status = ww_gpu_pin(&view, context->gpu, pool->host, size, false);
    if (status != WW_OK) {
        free_memory(context);
        return ww_fail_native(status, ww_error_native(), "%s; lower WARPWAY_SNAPSHOT_SIZE",
                              ww_error_message());
    }
    pool->view = view;
    return WW_OK;
}

typedef struct host_copy {
    char *destination;
    ww_span source;
} host_copy;

typedef struct taker {
    ww_context *context;
    WW_ARRAY(host_copy) host_copies;
    ww_slot *slot;      /* whose entries list the small GPU spans */
    ww_scatter_job job; /* that gathers those */
} taker;

static void copy_on_host(void *argument, size_t index) {
    const host_copy *copy = &((taker *)argument)->host_copies.items[index];
    memcpy(copy->destination, copy->source.start, copy->source.size);
}

static ww_status gather(taker *self) {
    ww_gpu *gpu = self->context->gpu;
    if (self->job.count == 0) {
        return WW_OK;
    }
    WW_TRY(ww_gpu_launch(gpu, WW_KERNEL_SCATTER, ww_gpu_queue_stream(gpu, WW_GPU_KERNELS),
                         self->job.count, &self->job));
    self->job.count = 0;
    return ww_gpu_queue_wait(gpu, WW_GPU_KERNELS);
}

static ww_status add_gpu_span(taker *self, ww_span span, uint64_t at) {
    ww_context *context = self->context;
    if (span.size >= WW_SMALL_PIECE || *ww_gpu_about(context->gpu)->kernel_fault) {
        return ww_gpu_copy(context->gpu, WW_GPU_FETCHES, context->snapshots.host + at, span.start,
                           span.size);
    }
    char *place = context->snapshots.view + at;
    if (self->job.count == WW_SLOT_ENTRIES ||
        (self->job.count > 0 && place - self->job.buffer > INT32_MAX)) {
        WW_TRY(gather(self));
    }
    if (self->job.count == 0) {
        self->job = (ww_scatter_job){place, ww_slot_entries_view(self->slot), 0, true};
    }
    self->slot->entries[self->job.count++] = (ww_scatter_entry){
        (uintptr_t)span.start, (uint32_t)(place - self->job.buffer), (uint32_t)span.size};
    return WW_OK;
}

static ww_status copy_spans(taker *self, const ww_span *spans, size_t count, void *stream) {
    ww_context *context = self->context;
    ww_gpu_allocation known = {0};
    uint64_t at = 0;
    for (size_t i = 0; i < count; at += spans[i++].size) {
        bool on_gpu = false;
        if (spans[i].size > 0) {
            WW_TRY(ww_memory_locate(&on_gpu, &known, context, spans[i].start, spans[i].size));
        }
        if (on_gpu && !self->slot) {
            WW_TRY(ww_gpu_stream_wait(context->gpu, stream, NULL, NULL));
            WW_TRY(ww_staging_take(&self->slot, &context->crew.staging, 0));
        }
        if (on_gpu) {
            WW_TRY(add_gpu_span(self, spans[i], at));
        }
        for (uint64_t done = 0; !on_gpu && done < spans[i].size; done += STEP) {
            host_copy copy = {context->snapshots.host + at + done,
                              {spans[i].start + done, ww_min(STEP, spans[i].size - done)}};
            WW_TRY(WW_APPEND(self->host_copies, copy));
        }
    }
    ww_workers_for_each(&context->crew.workers, self->host_copies.count, copy_on_host, self);
    return gather(self);
}

ww_status ww_snapshot_take(const char **copy, ww_context *context, const ww_span *spans,
                           size_t count, void *stream) {
    WW_TRACE("warpway snapshot");
    uint64_t size = 0;
    for (size_t i = 0; i < count; i++) {
        size += spans[i].size;
    }
    WW_TRY(ww_context_enter(context));
    taker self = {.context = context};
    ww_status status = make_room(context, size);
    if (status == WW_OK) {
        status = copy_spans(&self, spans, count, stream);
    }
    /* After a failure too, since earlier copies are under way. */
    if (self.slot && ww_gpu_queue_wait(context->gpu, WW_GPU_FETCHES) != WW_OK) {
        status = ww_error_last()->status;
    }
    ww_staging_return(&context->crew.staging, self.slot);
    free(self.host_copies.items);
    ww_context_leave(context);
    *copy = context->snapshots.host;
    return status;
}
