/* Runs a transfer: checks it, has it planned, and watches over the workers. */
#include "core/transfer.h"

#include "base/clock.h"
#include "paths/paths.h"

#include <stdlib.h>
#include <string.h>

static uint64_t bytes_done(const ww_transfer *transfer) {
    uint64_t done = 0;
    for (size_t path = 0; path < WW_PATH_COUNT; path++) {
        done += transfer->bytes[path];
    }
    return done;
}

/* Stops the transfer with this thread's last failure, unless it has stopped already. */
static void stop(ww_transfer *transfer) {
    pthread_mutex_lock(&transfer->lock);
    if (!transfer->stopped) {
        transfer->error = *ww_error_last();
        transfer->stopped = true;
    }
    pthread_mutex_unlock(&transfer->lock);
}

static ww_status tell_progress(void *argument) {
    ww_transfer *transfer = argument;
    const ww_io_options *options = &transfer->options;
    if (!options->progress || ww_now() - transfer->last_progress_call < WW_NAP_SECONDS) {
        return WW_OK;
    }
    transfer->last_progress_call = ww_now();
    if (!options->progress(options->progress_user, bytes_done(transfer), transfer->total)) {
        return ww_fail(WW_ERR_CANCELED, "canceled by the progress callback");
    }
    return WW_OK;
}

static bool take_turn(ww_queue *queue, bool may_give_way) {
    ww_transfer *transfer = queue->transfer;
    ww_turn turn = {transfer, queue, queue->chunks.items, ww_now(), may_give_way, false};
    ww_status status = ww_context_enter(transfer->context);
    if (status == WW_OK) {
        status = ww_paths[queue->path]->run(&turn);
        ww_context_leave(transfer->context);
    }
    if (status == WW_ERR_UNAVAILABLE && transfer->via == WW_VIA_AUTO) {
        ww_transfer_note(transfer, queue->path, false, ww_error_message());
        queue->refused = true;
    } else if (status != WW_OK) {
        if (status == WW_ERR_UNAVAILABLE) {
            ww_path_fail_named(queue->path, ww_chunk_file(turn.current));
        }
        stop(transfer);
    }
    return status == WW_OK && turn.gave_way;
}

static bool run_job(ww_job *job) {
    return take_turn((ww_queue *)job, true);
}

/* Workers may be writing the destination, so this waits for them even when it has stopped them. */
static void supervise(ww_transfer *transfer, ww_job *job) {
    double timeout = (double)transfer->context->settings.timeout_ms / 1000;
    ww_wait silence = {0};
    uint64_t done = bytes_done(transfer);
    while (!ww_workers_wait(&transfer->context->workers, job, transfer->stopped)) {
        if (bytes_done(transfer) > done) {
            done = bytes_done(transfer);
            silence = (ww_wait){0};
        }
        /* The margin lets a worker's own deadline, whose message says more, strike first. */
        if (ww_waited(&silence) > timeout + (3 * WW_NAP_SECONDS)) {
            ww_error_set(WW_ERR_TIMEOUT, 0,
                         "no data arrived for %g s (WARPWAY_TIMEOUT_MS); is the storage hung?",
                         timeout);
            stop(transfer);
        } else if (!transfer->stopped && tell_progress(transfer) != WW_OK) {
            stop(transfer);
        }
    }
}

static void run_queues(ww_transfer *transfer) {
    ww_context *context = transfer->context;
    bool submitted[WW_PATH_COUNT] = {0};
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        ww_queue *queue = &transfer->queues[path];
        if (queue->chunks.count == 0) {
            continue;
        }
        uint64_t useful = ww_min(ww_paths[path]->workers(transfer), queue->chunks.count);
        queue->job =
            (ww_job){.run = run_job, .limit = (unsigned)ww_min(useful, context->settings.threads)};
        /* Waking a worker takes longer than a small get does. */
        if (transfer->total <= 512 * WW_KIB && queue->chunks.count <= 3) {
            take_turn(queue, false);
        } else if (ww_workers_submit(&context->workers, &queue->job) == WW_OK) {
            submitted[path] = true;
        } else {
            stop(transfer);
        }
    }
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        if (submitted[path]) {
            supervise(transfer, &transfer->queues[path].job);
        }
    }
}

/* Empties the queues, then plans again what a path that gave up has left undone. */
static ww_status replan(bool *more, ww_transfer *transfer) {
    unsigned refused_before = transfer->refused;
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        ww_queue *queue = &transfer->queues[path];
        transfer->refused |= (unsigned)queue->refused << path;
        if (!queue->refused) {
            queue->chunks.count = 0;
        }
        queue->next = 0;
    }
    *more = transfer->refused != refused_before;
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        ww_queue *queue = &transfer->queues[path];
        for (size_t i = 0; queue->refused && i < queue->chunks.count; i++) {
            const ww_chunk *chunk = &queue->chunks.items[i];
            if (!chunk->done) {
                WW_TRY(ww_plan(transfer, chunk->segments, chunk->count, chunk->offset,
                               chunk->offset + chunk->size));
            }
        }
        if (queue->refused) {
            queue->chunks.count = 0;
        }
    }
    return WW_OK;
}

static int by_position(const void *left, const void *right) {
    const ww_segment *a = left;
    const ww_segment *b = right;
    int order = ww_compare(a->file->serial, b->file->serial);
    return order ? order : ww_compare(a->offset, b->offset);
}

static ww_status check_segment(bool *on_gpu, ww_gpu_allocation *known, ww_context *context,
                               const ww_segment *segment) {
    if (!segment->destination) {
        return ww_fail(WW_ERR_INVALID, "the destination is NULL");
    }
    if (segment->size > INT64_MAX || segment->offset > INT64_MAX - segment->size) {
        return ww_fail(WW_ERR_INVALID, "offset and size add up to more than any file holds");
    }
    return ww_memory_locate(on_gpu, known, context, segment->destination, segment->size);
}

/* Drops empty segments, checks the others and sorts them. */
static ww_status admit(ww_transfer *transfer, ww_segment *segments, size_t *count) {
    ww_gpu_allocation known = {0};
    size_t kept = 0;
    bool sorted = true;
    for (const ww_segment *segment = segments; segment < segments + *count; segment++) {
        if (segment->size == 0) {
            continue;
        }
        bool on_gpu = false;
        ww_status status = check_segment(&on_gpu, &known, transfer->context, segment);
        if (status == WW_OK && kept > 0 && on_gpu != (transfer->gpu != NULL)) {
            status = ww_fail(WW_ERR_INVALID, "some destinations are in host memory and some on "
                                             "the GPU; make a call for each kind");
        }
        if (status != WW_OK && segment->tensor) {
            return ww_fail_native(status, ww_error_native(), "tensor " WW_QUOTED ": %s",
                                  segment->tensor, ww_error_message());
        }
        WW_TRY(status);
        transfer->gpu = on_gpu ? transfer->context->gpu : NULL;
        transfer->total += segment->size;
        sorted &= kept == 0 || by_position(&segments[kept - 1], segment) <= 0;
        segments[kept++] = *segment;
    }
    *count = kept;
    if (!sorted) {
        qsort(segments, kept, sizeof *segments, by_position);
    }
    return WW_OK;
}

static ww_status carry_out(ww_transfer *transfer, ww_segment *segments, size_t count) {
    const ww_io_options *options = &transfer->options;
    if (options->via) {
        WW_TRY(ww_via_parse(&transfer->via, options->via));
    }
    WW_TRY(admit(transfer, segments, &count));
    WW_TRY(ww_plan(transfer, segments, count, 0, UINT64_MAX));
    /* On the host rather than on the GPU, so that a timeout or a cancel leaves no copy queued. */
    if (transfer->gpu) {
        WW_TRY(ww_gpu_stream_wait(transfer->gpu, options->stream, tell_progress, transfer));
    }
    for (bool more = true; more;) {
        run_queues(transfer);
        /* This outranks an earlier failure: the caller must learn that copies may yet land. */
        if (transfer->stopped && ww_gpu_stuck(transfer->gpu)) {
            return ww_gpu_fail_stuck(transfer->gpu);
        }
        if (transfer->stopped) {
            *ww_error_last() = transfer->error;
            return transfer->error.status;
        }
        WW_TRY(replan(&more, transfer));
    }
    transfer->last_progress_call = 0;
    return tell_progress(transfer);
}

ww_status ww_transfer_run(ww_context *context, ww_segment *segments, size_t count,
                          const ww_io_options *options) {
    double start = ww_now();
    /* The error and the report are large and have nothing to clear. */
    ww_transfer transfer;
    memset(&transfer, 0, offsetof(ww_transfer, error));
    WW_TRY(ww_options_copy(&transfer.options, sizeof transfer.options, options));
    WW_TRY(ww_context_enter(context));
    transfer.context = context;
    transfer.via = context->settings.via;
    transfer.last_progress_call = start;
    pthread_mutex_init(&transfer.lock, NULL);
    ww_report_reset(&transfer.report);
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        transfer.queues[path].transfer = &transfer;
        transfer.queues[path].path = path;
    }

    ww_status status = carry_out(&transfer, segments, count);

    ww_context_leave(context);
    for (ww_path path = 0; path < WW_PATH_COUNT; path++) {
        transfer.report.bytes[path] = transfer.bytes[path];
        free(transfer.queues[path].chunks.items);
    }
    if (transfer.options.report) {
        transfer.report.seconds = ww_now() - start;
        ww_report_merge(transfer.options.report, &transfer.report);
    }
    pthread_mutex_destroy(&transfer.lock);
    return status;
}
