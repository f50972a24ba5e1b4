/* A write link's writes, issued by a kernel. */
#include "heap/write_link.h"

#include "base/clock.h"
#include "platform/topology.h"

#include <sys/mman.h>

/* No more than a send queue or the proxy's ring holds, so that a paced put never waits for room. */
#define MOST_THREADS 1024
#define MOST_IN_WINDOW 64
#define MOST_COPIED_BY_THREAD 64
#define FITS_IN_STAGING (4 * WW_MIB)

ww_status ww_write_kernel_open(ww_write_link *link) {
    WW_TRY(ww_gpu_writer_open(&link->writer));
    link->board = ww_pages_alloc(sizeof *link->board, -1);
    if (!link->board) {
        return ww_fail_memory();
    }
    char *view = NULL;
    WW_TRY(ww_gpu_pin(&view, link->heap->gpu, link->board, sizeof *link->board, false));
    link->board_view = (ww_write_board *)view;
    return WW_OK;
}

void ww_write_kernel_close(ww_write_link *link) {
    if (link->board_view) {
        ww_gpu_unpin(link->heap->gpu, link->board);
    }
    if (link->board) {
        munmap(link->board, sizeof *link->board);
    }
    ww_gpu_writer_close(&link->writer);
}

static ww_write_job plan(const ww_write_link *link, const ww_write_batch *batch) {
    ww_write_places places = ww_write_places_of(batch->bytes);
    bool by_warp = !link->in_place && batch->bytes > MOST_COPIED_BY_THREAD;
    uint64_t under_way = ww_max(WW_WRITE_MOST_UNDER_WAY / batch->bytes, 2);
    uint64_t groups =
        ww_min(ww_min(under_way, batch->count), by_warp ? WW_WRITE_WARPS : MOST_THREADS);
    bool one_by_one = batch->latencies || batch->paced;
    return (ww_write_job){.pe = ww_heap_pe(link->heap),
                          .target = ww_write_target(0),
                          .source = ww_write_buffer(link),
                          .bytes = batch->bytes,
                          .stride = places.stride,
                          .count = batch->count,
                          .places = places.count,
                          .groups = batch->latencies ? 1 : (uint32_t)groups,
                          .window =
                              one_by_one ? 1 : (uint32_t)ww_min(under_way / groups, MOST_IN_WINDOW),
                          .by_warp = by_warp,
                          .paced = batch->paced,
                          .board = link->board_view};
}

/* The kernel's own waits have deadlines, and get the time to end first and name the cause. */
static ww_status await_kernel(ww_write_link *link, const ww_write_batch *batch) {
    ww_write_board *board = link->board;
    ww_wait wait = {0};
    uint64_t beat = 0;
    double beaten = 0;
    ww_status status = WW_OK;
    while ((status = ww_gpu_stream_poll(link->heap->stream)) == WW_PENDING) {
        uint64_t latest = __atomic_load_n(&board->beat, __ATOMIC_RELAXED);
        beaten = latest != beat ? wait.seconds : beaten;
        beat = latest;
        if (ww_waited(&wait) - beaten > 2 * link->end.timeout) {
            __atomic_store_n(&board->stop, 1, __ATOMIC_RELAXED);
            link->heap->stuck = true;
            return ww_fail(WW_ERR_TIMEOUT,
                           "the kernel that writes got no further in %g s (twice "
                           "WARPWAY_TIMEOUT_MS); is another holding the whole GPU?",
                           2 * link->end.timeout);
        }
        if (!board->stop && ww_write_ask(batch) != WW_OK) {
            __atomic_store_n(&board->stop, 1, __ATOMIC_RELAXED);
        }
        ww_pause(wait.seconds);
    }
    WW_TRY(board->stop ? ww_fail(WW_ERR_CANCELED, "the writes were canceled") : WW_OK);
    return status;
}

static ww_status sum_up(ww_write_result *result, const ww_write_link *link, unsigned warps) {
    uint64_t start = UINT64_MAX;
    uint64_t end = 0;
    for (unsigned warp = 0; warp < warps; warp++) {
        const ww_write_tally *tally = &link->board->tallies[warp];
        if (tally->status != WW_OK || tally->end == 0) {
            return ww_fail(WW_ERR_GPU,
                           "warp %u of the kernel that writes ended early, with status %d", warp,
                           (int)tally->status);
        }
        start = ww_min(start, tally->start);
        end = ww_max(end, tally->end);
        result->issuing += (double)tally->issuing * 1e-9 / warps;
    }
    result->seconds = (double)ww_max(end - start, 1) * 1e-9;
    return WW_OK;
}

static ww_status run_job(ww_write_result *result, ww_write_link *link, const ww_write_batch *batch,
                         ww_write_job *job) {
    ww_heap *heap = link->heap;
    unsigned warps = job->by_warp ? job->groups : (job->groups + 31) / 32;
    memset(link->board, 0, sizeof *link->board);
    WW_TRY(ww_gpu_writer_launch(&link->writer, heap->stream, warps, job));
    WW_TRY(await_kernel(link, batch));
    WW_TRY(ww_heap_check(heap));
    WW_TRY(sum_up(result, link, warps));
    if (!link->in_place && job->groups * job->bytes > FITS_IN_STAGING) {
        result->issuing = 0;
    }
    if (batch->latencies) {
        WW_TRY(ww_gpu_stream_copy(heap->stream, batch->latencies, job->latencies,
                                  wwi_row(batch->count * sizeof(double))));
    }
    return ww_heap_finish(heap, heap->stream);
}

ww_status ww_write_by_kernel(ww_write_result *result, ww_write_link *link,
                             const ww_write_batch *batch) {
    ww_write_job job = plan(link, batch);
    /* In pinned memory, each would hold up the next write's fence. */
    void *latencies = NULL;
    WW_TRY(batch->latencies ? ww_gpu_alloc(&latencies, batch->count * sizeof(double)) : WW_OK);
    job.latencies = latencies;
    ww_status status = run_job(result, link, batch, &job);
    if (latencies && !link->heap->stuck) {
        ww_gpu_free(link->heap->gpu, latencies);
    }
    return status;
}
