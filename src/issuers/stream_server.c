/* Carries out a stream's operations as the stream reaches them. */
#include "base/clock.h"
#include "issuers/stream.h"

#include <sys/prctl.h>

static bool beat(void *courier, uint64_t done, uint64_t total) {
    (void)done;
    (void)total;
    ww_courier_beat(courier);
    return true;
}

/* This has no deadline, since nobody waits for it without one. */
static bool await_start(ww_stream *stream, uint64_t number) {
    for (ww_wait wait = {0}; !ww_courier_started(&stream->courier, number);) {
        if (stream->closing) {
            return false;
        }
        ww_pause(ww_waited(&wait));
    }
    return true;
}

static ww_status carry_out(ww_report *report, ww_stream *stream, ww_stream_operation *operation,
                           bool skip) {
    WW_TRY(ww_stream_check_cufile(report, operation));
    if (!skip && operation->operation == WW_PUT &&
        operation->segments.count + operation->queued_count > 0) {
        WW_TRY(ww_store_extend(operation->store, operation->offset));
    }
    if (skip || operation->segments.count == 0) {
        return WW_OK;
    }
    ww_courier *courier = stream->context->gpu ? &stream->courier : NULL;
    ww_io_options options = {.size = sizeof options,
                             /* All that cuFile leaves over is partial pages. */
                             .via = operation->queued ? "staged" : stream->options.via,
                             .report = stream->options.report && !operation->queued ? report : NULL,
                             .progress = courier ? beat : NULL,
                             .progress_user = courier};
    ww_order order = ww_stream_order(operation, &options);
    order.lenient = operation->queued != NULL;
    order.courier = courier;
    WW_TRY(ww_order_run(stream->context, &order));
    for (size_t i = 0; operation->queued && i < order.count; i++) {
        report->bytes[WW_PATH_STAGED] += order.segments[i].size;
    }
    return WW_OK;
}

static ww_status serve(ww_report *report, ww_stream *stream, ww_stream_operation *operation,
                       bool skip) {
    if (!stream->context->gpu) {
        stream->serving = true;
        return carry_out(report, stream, operation, skip);
    }
    ww_courier_begin(&stream->courier, operation->number);
    stream->serving = await_start(stream, operation->number);
    ww_status status = stream->serving ? ww_courier_check(&stream->courier) : WW_OK;
    if (stream->serving && status == WW_OK) {
        status = carry_out(report, stream, operation, skip);
    }
    /* The kernel may have let later work start before the bytes were there. */
    if (status == WW_OK) {
        status = ww_courier_check(&stream->courier);
    }
    ww_courier_end(&stream->courier);
    return status;
}

void *ww_stream_serve(void *argument) {
    ww_stream *stream = argument;
    /* The stream stands still while this thread oversleeps. */
    prctl(PR_SET_TIMERSLACK, 1000);
    ww_report report;
    ww_report_reset(&report);
    pthread_mutex_lock(&stream->lock);
    while (!stream->closing || !STAILQ_EMPTY(&stream->pending)) {
        ww_stream_operation *operation = STAILQ_FIRST(&stream->pending);
        if (!operation) {
            pthread_cond_wait(&stream->changed, &stream->lock);
            continue;
        }
        bool skip = stream->failure.status != WW_OK || stream->closing;
        pthread_mutex_unlock(&stream->lock);
        ww_status status = serve(&report, stream, operation, skip);
        pthread_mutex_lock(&stream->lock);
        if (status != WW_OK && stream->failure.status == WW_OK) {
            stream->failure = *ww_error_last();
        }
        ww_report_move(&stream->report, &report);
        STAILQ_REMOVE_HEAD(&stream->pending, link);
        STAILQ_INSERT_TAIL(&stream->ended, operation, link);
        stream->ended_count++;
        stream->serving = false;
        pthread_cond_broadcast(&stream->changed);
    }
    pthread_mutex_unlock(&stream->lock);
    return NULL;
}
