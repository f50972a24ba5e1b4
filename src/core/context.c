#include "core/context.h"

#include "base/numbers.h"
#include "core/snapshot.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* getpid() is a system call, which would cost more than a whole operation on a host heap. */
static pid_t cached_pid;

static void cache_pid(void) {
    cached_pid = getpid();
}

static void cache_pid_across_forks(void) {
    if (pthread_atfork(NULL, NULL, cache_pid) == 0) {
        cache_pid();
    }
}

static ww_status open_device(ww_context *context) {
    int device = context->settings.device;
    snprintf(context->device, sizeof context->device, "cpu");
    snprintf(context->description, sizeof context->description, "host memory");
    if (device == WW_DEVICE_CPU) {
        return WW_OK;
    }
    int ordinal = device == WW_DEVICE_AUTO ? 0 : device;
    ww_status status = ww_gpu_open(&context->gpu, ordinal, ww_settings_timeout(&context->settings));
    if (status == WW_ERR_UNAVAILABLE && device == WW_DEVICE_AUTO && context->settings.strict) {
        return ww_fail_native(status, ww_error_native(), "WARPWAY_STRICT needs a GPU, but %s",
                              ww_error_message());
    }
    if (status == WW_ERR_UNAVAILABLE && device == WW_DEVICE_AUTO) {
        snprintf(context->description, sizeof context->description, "host memory, since %.280s",
                 ww_error_message());
        return WW_OK;
    }
    if (status != WW_OK) {
        return ww_fail_native(status, ww_error_native(), "cuda:%d: %s", ordinal,
                              ww_error_message());
    }
    snprintf(context->device, sizeof context->device, "cuda:%d", ordinal);
    snprintf(context->description, sizeof context->description, "%s",
             ww_gpu_about(context->gpu)->name);
    return WW_OK;
}

static void place_workers(ww_context *context) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    sched_getaffinity(context->owner, sizeof allowed, &allowed);
    ww_placement placement = ww_placement_find(
        "", &allowed, context->gpu ? ww_gpu_about(context->gpu)->pci_address : NULL);
    ww_settings *settings = &context->settings;
    long cache_size = sysconf(_SC_LEVEL3_CACHE_SIZE);
    ww_settings_fit(settings, placement.cpu_count, cache_size > 0 ? (uint64_t)cache_size : 0);
    settings->snapshot_size = ww_min(settings->snapshot_size, ww_host_capacity("") / 2);
    ww_crew *crews[] = {&context->crew, &context->stream_crew};
    for (size_t i = 0; i < WW_COUNT(crews); i++) {
        ww_staging_init(&crews[i]->staging, settings, context->gpu, placement.numa_node);
        ww_workers_init(&crews[i]->workers, (unsigned)settings->threads, &placement.cpus);
    }
}

ww_status ww_context_create(ww_context **context, const ww_context_options *options) {
    WW_REQUIRE(context);
    *context = NULL;
    ww_context *created = calloc(1, sizeof *created);
    if (!created) {
        return ww_fail_memory();
    }
    ww_status status = ww_settings_resolve(&created->settings, options);
    if (status == WW_OK) {
        status = open_device(created);
    }
    if (status != WW_OK) {
        free(created);
        return status;
    }
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, cache_pid_across_forks);
    created->owner = getpid();
    pthread_mutex_init(&created->endpoints_lock, NULL);
    pthread_mutex_init(&created->buffers_lock, NULL);
    pthread_mutex_init(&created->streams_lock, NULL);
    pthread_mutex_init(&created->scratch.lock, NULL);
    ww_snapshot_pool_init(&created->snapshots);
    place_workers(created);
    *context = created;
    return WW_OK;
}

void ww_context_destroy(ww_context *context) {
    /* A child has none of the threads, and may have inherited locks that they held. */
    if (!context || context->owner != getpid()) {
        return;
    }
    ww_workers_close(&context->crew.workers);
    ww_workers_close(&context->stream_crew.workers);
    bool entered = ww_context_enter(context) == WW_OK;
    for (size_t i = 0; i < context->endpoints.count; i++) {
        ww_store_release(context->endpoints.items[i]);
    }
    ww_buffers_release(context);
    ww_staging_close(&context->crew.staging);
    ww_staging_close(&context->stream_crew.staging);
    ww_snapshot_pool_trim(context);
    ww_scratch_trim(context);
    if (entered) {
        ww_context_leave(context);
    }
    ww_gpu_close(context->gpu);
    pthread_mutex_destroy(&context->endpoints_lock);
    pthread_mutex_destroy(&context->buffers_lock);
    pthread_mutex_destroy(&context->streams_lock);
    pthread_mutex_destroy(&context->scratch.lock);
    free((void *)context->endpoints.items);
    free(context);
}

void ww_context_trim(ww_context *context) {
    if (ww_context_enter(context) == WW_OK) {
        ww_staging_trim(&context->crew.staging);
        pthread_mutex_lock(&context->streams_lock);
        if (context->streams == 0) {
            ww_staging_trim(&context->stream_crew.staging);
        }
        pthread_mutex_unlock(&context->streams_lock);
        ww_snapshot_pool_trim(context);
        ww_scratch_trim(context);
        ww_context_leave(context);
    }
}

int ww_cuda_device_count(void) {
    int count = 0;
    return ww_gpu_count(&count) == WW_OK ? count : 0;
}

const char *ww_context_device(const ww_context *context) {
    return context->device;
}

const char *ww_context_description(const ww_context *context) {
    return context->description;
}

void ww_context_staging(uint64_t *host, uint64_t *gpu, ww_context *context) {
    uint64_t on_host = 0;
    uint64_t on_gpu = 0;
    /* A forked child has none of it. */
    if (context->owner == getpid()) {
        ww_staging_add_usage(&on_host, &on_gpu, &context->crew.staging);
        ww_staging_add_usage(&on_host, &on_gpu, &context->stream_crew.staging);
        on_host += context->snapshots.size + context->scratch.bytes[0];
        on_gpu += context->scratch.bytes[1];
    }
    if (host) {
        *host = on_host;
    }
    if (gpu) {
        *gpu = on_gpu;
    }
}

ww_status ww_context_check(const ww_context *context) {
    if (!context) {
        return ww_fail(WW_ERR_INVALID, "the context is NULL");
    }
    if (context->owner != cached_pid && context->owner != getpid()) {
        return ww_fail(WW_ERR_FORKED,
                       "this context was created before the process was forked; create a new one "
                       "in the child, or start workers with spawn");
    }
    return WW_OK;
}

ww_status ww_context_enter(ww_context *context) {
    WW_TRY(ww_context_check(context));
    return ww_gpu_enter(context->gpu);
}

void ww_context_leave(ww_context *context) {
    ww_gpu_leave(context->gpu);
}
