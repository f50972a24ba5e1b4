/* A stream's operations are queued by the caller's thread, which makes every CUDA call, and carried
 * out by a server thread, which makes none. */
#ifndef WW_ISSUERS_STREAM_H
#define WW_ISSUERS_STREAM_H

#include "core/transfer.h"

#include <warpway/stream.h>

/* A request that cuFile has queued on the stream, ahead of the operation's courier. */
typedef struct ww_queued_io {
    ww_cufile_io io;
    ww_segment segment;
    ww_path path;
} ww_queued_io;

typedef struct ww_stream_operation {
    STAILQ_ENTRY(ww_stream_operation) link;
    uint64_t number;
    ww_operation operation;
    ww_store *store;
    uint64_t offset;
    bool on_gpu;
    ww_segment_list segments; /* that are left to the server */
    ww_queued_io *queued;
    size_t queued_count;
    int refusal; /* cuFile's code, if it took some requests and not the rest */
} ww_stream_operation;

typedef STAILQ_HEAD(ww_operation_queue, ww_stream_operation) ww_operation_queue;

struct ww_stream {
    ww_context *context;
    ww_io_options options;
    ww_courier courier; /* unused in a host context */
    pthread_t creator;
    pthread_t server;
    ww_cufile_stream *cufile_stream; /* NULL until it is needed */
    ww_report cufile_notes;          /* from planning, for when the bytes have been counted */
    uint64_t launched;
    unsigned last_blocks;
    atomic_bool closing; /* what has not started is dropped */
    atomic_bool serving; /* the stream has reached the first operation */

    pthread_mutex_t lock; /* for all below */
    pthread_cond_t changed;
    ww_operation_queue pending;
    ww_operation_queue ended;
    uint64_t ended_count;
    ww_error failure;
    ww_report report;
};

static inline ww_order ww_stream_order(const ww_stream_operation *operation,
                                       const ww_io_options *options) {
    return (ww_order){.operation = operation->operation,
                      .segments = operation->segments.items,
                      .count = operation->segments.count,
                      .options = options,
                      .admitted = true,
                      .on_gpu = operation->on_gpu};
}

/* The server's thread; the argument is the stream. */
void *ww_stream_serve(void *argument);

/* Hands the operation to cuFile's stream API, if that is its path. What cuFile takes leaves
 * `segments`. After a failure, `queued_count` says whether it has taken any. */
ww_status ww_stream_offer_to_cufile(ww_stream *stream, ww_stream_operation *operation);

/* Once the stream has passed them: checks how cuFile's requests went, and counts their bytes. */
ww_status ww_stream_check_cufile(ww_report *report, const ww_stream_operation *operation);

#endif
