/* The caller's side of a stream. */
#include "issuers/stream.h"

#include "base/clock.h"
#include "base/thread.h"
#include "base/trace.h"

#include <stdlib.h>

/* Two slots for each worker, and the reserve that lets every worker get its first. This also
 * replaces slots that hung requests have kept. */
static ww_status equip_crew(ww_context *context, bool join) {
    pthread_mutex_lock(&context->streams_lock);
    ww_status status = ww_staging_fill(&context->stream_crew.staging,
                                       (3 * (unsigned)context->settings.threads) + 1);
    context->streams += join && status == WW_OK;
    pthread_mutex_unlock(&context->streams_lock);
    return status;
}

static void leave_crew(ww_context *context) {
    pthread_mutex_lock(&context->streams_lock);
    context->streams--;
    pthread_mutex_unlock(&context->streams_lock);
}

static ww_status start(ww_stream *stream) {
    ww_context *context = stream->context;
    if (context->gpu) {
        WW_TRY(ww_courier_open(&stream->courier, context->gpu,
                               ww_settings_timeout(&context->settings)));
        WW_TRY(equip_crew(context, true));
    }
    ww_status status = ww_thread_start(&stream->server, ww_stream_serve, stream);
    if (status != WW_OK && context->gpu) {
        leave_crew(context);
    }
    return status;
}

ww_status ww_stream_create(ww_stream **stream, ww_context *context, const ww_io_options *options) {
    WW_REQUIRE(stream);
    *stream = NULL;
    WW_TRY(ww_context_check(context));
    ww_io_options kept;
    WW_TRY(ww_io_options_keep(&kept, options, &context->settings));
    WW_TRY(ww_context_enter(context));
    ww_stream *created = malloc(sizeof *created);
    if (created) {
        *created = (ww_stream){.context = context,
                               .options = kept,
                               .creator = pthread_self(),
                               .lock = PTHREAD_MUTEX_INITIALIZER,
                               .changed = PTHREAD_COND_INITIALIZER,
                               .pending = STAILQ_HEAD_INITIALIZER(created->pending),
                               .ended = STAILQ_HEAD_INITIALIZER(created->ended)};
    }
    ww_status status = created ? start(created) : ww_fail_memory();
    if (status == WW_OK) {
        *stream = created;
    } else if (created) {
        ww_courier_close(&created->courier);
        free(created);
    }
    ww_context_leave(context);
    return status;
}

static void free_operation(ww_stream_operation *operation) {
    ww_store_release(operation->store);
    free(operation->segments.items);
    free(operation->queued);
    free(operation);
}

/* On the caller's thread, since closing a file may call CUDA. */
static void free_ended(ww_stream *stream) {
    pthread_mutex_lock(&stream->lock);
    ww_stream_operation *next = STAILQ_FIRST(&stream->ended);
    STAILQ_INIT(&stream->ended);
    pthread_mutex_unlock(&stream->lock);
    while (next) {
        ww_stream_operation *ended = next;
        next = STAILQ_NEXT(ended, link);
        free_operation(ended);
    }
}

static ww_status launch(ww_stream *stream, ww_stream_operation *operation) {
    uint64_t bytes = 0;
    for (size_t i = 0; operation->on_gpu && i < operation->segments.count; i++) {
        bytes += operation->segments.items[i].size;
    }
    unsigned blocks = ww_courier_blocks(bytes);
    WW_TRY(ww_courier_launch(&stream->courier, stream->options.stream, operation->number, blocks));
    stream->last_blocks = blocks;
    return WW_OK;
}

static ww_status prepare(ww_stream *stream, ww_stream_operation *operation, ww_range range) {
    ww_context *context = stream->context;
    WW_TRY(ww_endpoint_store(&operation->store, context, range.address.endpoint));
    WW_TRY(ww_store_check(operation->store, operation->operation, range));
    if (context->gpu) {
        if (ww_gpu_stream_is_per_thread(stream->options.stream) &&
            !pthread_equal(stream->creator, pthread_self())) {
            return ww_fail(WW_ERR_INVALID,
                           "the per-thread stream was registered by another thread");
        }
        WW_TRY(ww_gpu_stream_check_live(stream->options.stream));
        WW_TRY(equip_crew(context, false));
    }
    if (range.size > 0) {
        WW_TRY(ww_memory_locate(&operation->on_gpu, &(ww_gpu_allocation){0}, context, range.memory,
                                range.size));
    }
    pthread_mutex_lock(&stream->lock);
    bool skipped = stream->failure.status != WW_OK;
    pthread_mutex_unlock(&stream->lock);
    if (range.size > 0 && !skipped) {
        WW_TRY(ww_store_split(&operation->segments, operation->store, range, false));
        WW_TRY(ww_stream_offer_to_cufile(stream, operation));
    }
    return context->gpu ? launch(stream, operation) : WW_OK;
}

static ww_status enqueue(ww_stream *stream, ww_operation kind, ww_range range) {
    WW_TRACE("warpway stream enqueue");
    WW_REQUIRE(stream);
    WW_TRY(ww_context_check(stream->context));
    free_ended(stream);
    WW_TRY(ww_context_enter(stream->context));
    ww_stream_operation *operation = malloc(sizeof *operation);
    if (operation) {
        *operation = (ww_stream_operation){
            .number = stream->launched + 1, .operation = kind, .offset = range.address.offset};
    }
    ww_status status = operation ? prepare(stream, operation, range) : ww_fail_memory();
    ww_context_leave(stream->context);
    if (status != WW_OK) {
        /* With no courier behind them, nothing tells when cuFile is done with its requests. */
        if (operation && operation->queued_count == 0) {
            free_operation(operation);
        }
        return status; // NOLINT(clang-analyzer-unix.Malloc)
    }
    stream->launched++;
    pthread_mutex_lock(&stream->lock);
    STAILQ_INSERT_TAIL(&stream->pending, operation, link);
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    return WW_OK;
}

ww_status ww_stream_get(ww_stream *stream, void *destination, ww_address source, uint64_t size) {
    return enqueue(stream, WW_GET, (ww_range){destination, source, size});
}

ww_status ww_stream_put(ww_stream *stream, ww_address destination, const void *source,
                        uint64_t size) {
    return enqueue(stream, WW_PUT, (ww_range){(void *)source, destination, size});
}

/* An operation that is being served has deadlines of its own. This is for one that never starts. */
static ww_status check_not_stalled(ww_stream *stream, ww_wait *stall) {
    ww_context *context = stream->context;
    if (stream->serving || !context->gpu) {
        *stall = (ww_wait){0};
        return WW_OK;
    }
    WW_TRY(ww_context_enter(context));
    ww_status status = ww_gpu_stream_check_fault(stream->options.stream);
    ww_context_leave(context);
    double timeout = ww_settings_timeout(&context->settings);
    if (status == WW_OK && ww_waited(stall) > timeout) {
        return ww_fail(WW_ERR_TIMEOUT,
                       "earlier work on the stream did not finish in %g s (WARPWAY_TIMEOUT_MS); "
                       "the gets and puts behind it are still queued",
                       timeout);
    }
    return status;
}

static ww_status await_all(ww_stream *stream, double seconds) {
    double deadline = ww_deadline(seconds);
    ww_wait stall = {0};
    ww_status status = WW_OK;
    pthread_mutex_lock(&stream->lock);
    while (stream->ended_count < stream->launched && status == WW_OK) {
        uint64_t before = stream->ended_count;
        ww_nap_until(&stream->changed, &stream->lock, deadline);
        if (stream->ended_count > before) {
            stall = (ww_wait){0};
        } else {
            pthread_mutex_unlock(&stream->lock);
            status = check_not_stalled(stream, &stall);
            pthread_mutex_lock(&stream->lock);
        }
        if (status == WW_OK && stream->ended_count < stream->launched && ww_now() >= deadline) {
            status = ww_fail(WW_PENDING, "gets or puts on the stream are still under way");
        }
    }
    pthread_mutex_unlock(&stream->lock);
    return status;
}

ww_status ww_stream_wait(ww_stream *stream, double seconds) {
    WW_REQUIRE(stream);
    WW_TRY(ww_context_check(stream->context));
    ww_status status = await_all(stream, seconds);
    free_ended(stream);
    pthread_mutex_lock(&stream->lock);
    ww_report_add_notes(&stream->report, &stream->cufile_notes);
    ww_report_move(stream->options.report, &stream->report);
    if (status == WW_OK && stream->failure.status != WW_OK) {
        *ww_error_last() = stream->failure;
        status = stream->failure.status;
        stream->failure.status = WW_OK;
    }
    pthread_mutex_unlock(&stream->lock);
    return status;
}

static bool await_departure(ww_stream *stream) {
    ww_wait wait = {0};
    while (!ww_courier_left(&stream->courier, stream->launched, stream->last_blocks)) {
        if (ww_gpu_stuck(stream->context->gpu) || ww_waited(&wait) > stream->courier.timeout) {
            return false;
        }
        ww_pause(wait.seconds);
    }
    return true;
}

void ww_stream_destroy(ww_stream *stream) {
    /* A forked child has none of the threads. */
    if (!stream || ww_context_check(stream->context) != WW_OK) {
        return;
    }
    ww_context *context = stream->context;
    bool drained = await_all(stream, WW_FOREVER) == WW_OK;
    pthread_mutex_lock(&stream->lock);
    stream->closing = true;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    pthread_join(stream->server, NULL);
    if (context->gpu) {
        leave_crew(context);
    }
    /* Otherwise kernels and cuFile may yet use the mailboxes and the operations, which then stay.
     */
    if (drained && (!context->gpu || await_departure(stream)) &&
        ww_context_enter(context) == WW_OK) {
        if (stream->cufile_stream) {
            ww_cufile_stream_return(stream->cufile_stream);
        }
        ww_courier_close(&stream->courier);
        free_ended(stream);
        ww_context_leave(context);
    }
    pthread_cond_destroy(&stream->changed);
    pthread_mutex_destroy(&stream->lock);
    free(stream);
}
