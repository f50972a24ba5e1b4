#ifndef WW_CORE_CONTEXT_H
#define WW_CORE_CONTEXT_H

#include "base/containers.h"
#include "core/file.h"
#include "core/staging.h"
#include "core/workers.h"

#include <warpway/io.h>

typedef struct ww_span {
    const char *start;
    uint64_t size;
} ww_span;

typedef struct ww_buffer {
    char *start;
    uint64_t size;
    enum {
        WW_BUFFER_PLAIN,
        WW_BUFFER_PINNED,
        WW_BUFFER_ON_GPU, /* and not yet offered to cuFile */
        WW_BUFFER_IN_CUFILE
    } state;
} ww_buffer;

struct ww_context {
    pid_t owner;
    ww_settings settings;
    ww_gpu *gpu; /* NULL in a host context */
    char device[16];
    char description[WW_REASON_SIZE];
    ww_workers workers;
    ww_staging staging;

    pthread_mutex_t endpoints_lock;
    WW_ARRAY(ww_file *) endpoints; /* id - 1; NULL where closed */
    pthread_mutex_t buffers_lock;
    WW_ARRAY(ww_buffer) buffers;
};

/* Refuses NULL, and a context that was inherited through fork. */
ww_status ww_context_check(const ww_context *context);

/* Checks the context and enters its GPU, if it has one. Follow it with ww_context_leave. */
ww_status ww_context_enter(ww_context *context);
void ww_context_leave(ww_context *context);

/* Takes a reference, which the caller gives up with ww_file_release. */
ww_status ww_endpoint_file(ww_file **file, ww_context *context, ww_endpoint endpoint);

/* The start of the registered buffer that holds the range, if cuFile has accepted that buffer;
 * otherwise `start`. */
char *ww_buffer_cufile_base(ww_context *context, char *start, uint64_t size);
void ww_buffers_release(ww_context *context);

/* Finds whether the range is GPU memory, and that it then lies within one allocation. `known` is
 * the allocation that the previous call found, which saves a look-up; start it zeroed. */
ww_status ww_memory_locate(bool *on_gpu, ww_gpu_allocation *known, ww_context *context,
                           const void *start, uint64_t size);

#endif
