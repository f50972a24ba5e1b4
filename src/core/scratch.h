/* Buffers for bytes that are on their way through a codec. A context keeps them until it is
 * trimmed, since freeing GPU memory waits for every running kernel. */
#ifndef WW_CORE_SCRATCH_H
#define WW_CORE_SCRATCH_H

#include "base/error.h"

#include <pthread.h>
#include <warpway/context.h>

typedef enum ww_scratch_kind {
    WW_SCRATCH_HOST,
    WW_SCRATCH_GPU,
    WW_SCRATCH_PINNED
} ww_scratch_kind;

typedef struct ww_scratch {
    char *memory; /* aligned to 256 bytes */
    char *view;   /* where kernels see pinned memory */
    uint64_t size;
    ww_scratch_kind kind;
    struct ww_scratch *next;
} ww_scratch;

typedef struct ww_scratch_pool {
    pthread_mutex_t lock;
    ww_scratch *idle;
    _Atomic(uint64_t) bytes[2]; /* on the host, and on the GPU */
} ww_scratch_pool;

ww_status ww_scratch_take(ww_scratch **scratch, ww_context *context, ww_scratch_kind kind,
                          uint64_t size);

/* It may be NULL. Work on it must have ended, unless the GPU is stuck and so is used no more. */
void ww_scratch_return(ww_context *context, ww_scratch *scratch);

/* The caller has entered the context. */
void ww_scratch_trim(ww_context *context);

#endif
