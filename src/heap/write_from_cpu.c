/* A write link's writes, issued by the calling thread. */
#include "heap/write_link.h"

#include "base/clock.h"

#define MOST_POSTED 512
#define POSTS_IN_CHAIN 32
#define MOST_PUTS 16384
#define PACED_PUTS 32

static void on_finished(void *cookie, bool good) {
    ww_write_link *link = cookie;
    link->finished++;
    link->any_bad |= !good;
}

static uint64_t window_of(const ww_write_batch *batch, uint64_t most) {
    return batch->latencies ? 1 : ww_min(most, ww_max(WW_WRITE_MOST_UNDER_WAY / batch->bytes, 2));
}

static ww_status post(ww_write_link *link, const ww_write_batch *batch, uint64_t from,
                      uint64_t end) {
    ww_write_places places = ww_write_places_of(batch->bytes);
    for (uint32_t place = (uint32_t)(from % places.count); from < end; from++) {
        uint64_t offset = place * places.stride;
        ww_rdma write = {.kind = WW_RDMA_WRITE,
                         .peer = WW_WRITE_TARGET_PE,
                         .offset = ww_write_target(offset).offset,
                         .size = (uint32_t)batch->bytes,
                         .local = ww_write_buffer(link) + offset};
        WW_TRY(link->wire->table->transfer(link->wire, &write, link));
        place = place + 1 < places.count ? place + 1 : 0;
    }
    return WW_OK;
}

/* A round that neither posts nor sees a completion is a wait; all others count as issuing. */
ww_status ww_write_by_posts(ww_write_result *result, ww_write_link *link,
                            const ww_write_batch *batch) {
    link->wire = link->wire ? link->wire : ww_pair_borrow_wire(link->heap, on_finished);
    uint64_t window = window_of(batch, MOST_POSTED);
    uint64_t posted = link->finished = 0;
    double start = ww_now();
    double now = start;
    double moved = start;
    double asked = start;
    while (link->finished < batch->count) {
        uint64_t done = link->finished;
        uint64_t end = ww_min(ww_min(batch->count, done + window), posted + POSTS_IN_CHAIN);
        double before = now;
        WW_TRY(post(link, batch, posted, end));
        link->wire->table->progress(link->wire);
        now = ww_now();
        if (link->any_bad) {
            WW_TRY(ww_heap_failure(link->heap));
            return ww_fail(WW_ERR_PEER, "a write did not complete");
        }
        moved = end > posted ? before : moved;
        if (batch->latencies && link->finished > done) {
            batch->latencies[done] = now - moved;
        }
        result->issuing += end > posted || link->finished > done ? now - before : 0;
        moved = link->finished > done ? now : moved;
        posted = end;
        if (now - moved > link->end.timeout) {
            return ww_fail(WW_ERR_TIMEOUT, "no write completed in %g s (WARPWAY_TIMEOUT_MS)",
                           link->end.timeout);
        }
        if (now - asked > 1e-3) {
            WW_TRY(ww_write_ask(batch));
            asked = now = ww_now();
        }
    }
    result->seconds = now - start;
    return WW_OK;
}

ww_status ww_write_by_puts(ww_write_result *result, ww_write_link *link,
                           const ww_write_batch *batch) {
    ww_write_places places = ww_write_places_of(batch->bytes);
    uint64_t window = window_of(batch, batch->paced ? PACED_PUTS : MOST_PUTS);
    double start = ww_now();
    for (uint64_t i = 0; i < batch->count;) {
        WW_TRY(ww_write_ask(batch));
        double before = ww_now();
        for (uint64_t end = ww_min(batch->count, i + window); i < end; i++) {
            uint64_t offset = (i % places.count) * places.stride;
            WW_TRY(ww_heap_put(link->heap, ww_write_target(offset), ww_write_buffer(link) + offset,
                               batch->bytes, WW_NONBLOCKING));
        }
        result->issuing += ww_now() - before;
        WW_TRY(ww_heap_quiet(link->heap, WW_BLOCKING));
        if (batch->latencies) {
            batch->latencies[i - 1] = ww_now() - before;
        }
    }
    result->seconds = ww_now() - start;
    return WW_OK;
}
