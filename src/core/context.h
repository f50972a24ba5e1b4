#ifndef WW_CORE_CONTEXT_H
#define WW_CORE_CONTEXT_H

#include "base/containers.h"
#include "core/scratch.h"
#include "core/staging.h"
#include "core/store.h"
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

typedef struct ww_crew {
    ww_workers workers;
    ww_staging staging;
    _Atomic(uint64_t) parcels_finished;
} ww_crew;

typedef struct ww_snapshot_pool {
    pthread_mutex_t lock;
    pthread_cond_t released;
    bool held;
    char *host;
    char *view;
    _Atomic(uint64_t) size;
} ww_snapshot_pool;

struct ww_context {
    pid_t owner;
    ww_settings settings;
    ww_gpu *gpu; /* NULL in a host context */
    char device[16];
    char description[WW_REASON_SIZE];
    ww_crew crew;
    /* A CUDA call can wait for a stream that waits for us. So streams have workers and slots of
     * their own, which no such call ever holds up. */
    ww_crew stream_crew;
    pthread_mutex_t streams_lock;
    unsigned streams;
    ww_snapshot_pool snapshots;
    ww_scratch_pool scratch;

    pthread_mutex_t endpoints_lock;
    WW_ARRAY(ww_store *) endpoints; /* id - 1; NULL where closed */
    atomic_uint endpoint_closings;  /* tells those that keep stores that an id may have changed */
    pthread_mutex_t buffers_lock;
    WW_ARRAY(ww_buffer) buffers;
};

/* Refuses NULL, and a context that was inherited through fork. */
ww_status ww_context_check(const ww_context *context);

/* Checks the context and enters its GPU, if it has one. Follow it with ww_context_leave. */
ww_status ww_context_enter(ww_context *context);
void ww_context_leave(ww_context *context);

/* Takes a reference, which the caller gives up with ww_store_release. */
ww_status ww_endpoint_store(ww_store **store, ww_context *context, ww_endpoint endpoint);

/* References for many requests, most of which name an endpoint that another has. Start it zeroed.
 */
typedef struct ww_holdings {
    WW_ARRAY(ww_store *) stores;
    struct {
        ww_endpoint endpoint;
        ww_store *store;
    } recent[16];
} ww_holdings;

ww_status ww_endpoint_hold(ww_store **store, ww_holdings *held, ww_context *context,
                           ww_endpoint endpoint);
void ww_holdings_release(ww_holdings *held);

/* The start of the registered buffer that holds the range, if cuFile has accepted that buffer;
 * otherwise `start`. */
char *ww_buffer_cufile_base(ww_context *context, char *start, uint64_t size);
bool ww_buffer_is_registered(ww_context *context, const char *start, uint64_t size);
void ww_buffers_release(ww_context *context);

/* Aligned to 256 bytes. Release it with free. */
ww_status ww_host_alloc(void **memory, uint64_t size);

/* Finds whether the range is GPU memory, and that it then lies within one allocation. `known` is
 * the allocation that the previous call found, which saves a look-up; start it zeroed. */
ww_status ww_memory_locate(bool *on_gpu, ww_gpu_allocation *known, ww_context *context,
                           const void *start, uint64_t size);

#endif
