/* From the drive into pinned slots, past the page cache: O_DIRECT reads on a deep io_uring queue.
 *
 * The drive never writes the caller's memory, so a read that hangs can be left behind. */
#include "base/clock.h"
#include "paths/lane.h"
#include "paths/paths.h"

#include <errno.h>
#include <liburing.h>
#include <string.h>

/* Suits every drive and file system with blocks up to this size; others refuse the read. */
#define BLOCK 4096
#define DEEPEST_RING 256
#define MOST_RETRIES 1000

typedef struct request {
    ww_chunk *chunk; /* being read, or NULL */
    uint64_t start;  /* of the slot, in the file */
    uint64_t filled;
    unsigned fruitless;
} request;

/* Request i reads into the slot of lane i. */
typedef struct reader {
    ww_turn *turn;
    struct io_uring ring;
    unsigned depth;
    unsigned in_flight;
    request requests[DEEPEST_RING];
    ww_lane lanes[DEEPEST_RING];
} reader;

static ww_status refuse(int error, const char *what) {
    return ww_fail_native(WW_ERR_UNAVAILABLE, error, "%s (%s)", what, strerror(error));
}

static ww_status prepare(ww_transfer *transfer, ww_file *file) {
    (void)transfer;
    return ww_file_direct(file) >= 0 ? WW_OK
                                     : refuse(errno, "the file does not open with O_DIRECT");
}

/* One thread can feed any drive towards a GPU, but not copy out all that an array delivers. */
static uint64_t workers(const ww_transfer *transfer) {
    return ww_min(transfer->gpu ? 2 : 8, transfer->context->settings.queue_depth);
}

static ww_status submit(reader *self, unsigned index) {
    request *read = &self->requests[index];
    uint64_t end = ww_round_up(read->chunk->offset + read->chunk->size, BLOCK);
    struct io_uring_sqe *entry = io_uring_get_sqe(&self->ring);
    io_uring_prep_read(entry, ww_chunk_file(read->chunk)->direct_descriptor,
                       self->lanes[index].slot->host + read->filled,
                       (unsigned)(end - read->start - read->filled), read->start + read->filled);
    entry->user_data = index;
    int result = 0;
    while ((result = io_uring_submit(&self->ring)) == -EINTR) {
    }
    if (result != 1) {
        read->chunk = NULL;
        return refuse(result < 0 ? -result : EAGAIN, "io_uring does not accept a read");
    }
    self->in_flight++;
    return WW_OK;
}

/* Starts a read on every lane that is free or can be given a slot. */
static ww_status fill(reader *self) {
    ww_transfer *transfer = self->turn->transfer;
    for (unsigned i = 0; i < self->depth; i++) {
        ww_lane *lane = &self->lanes[i];
        if (self->requests[i].chunk) {
            continue;
        }
        WW_TRY(ww_lane_settle(transfer, lane));
        if (i == 0) {
            WW_TRY(ww_lane_take_slot(transfer, lane));
        } else if (!lane->slot && self->turn->queue->next < self->turn->queue->chunks.count) {
            lane->slot = ww_staging_take_spare(&transfer->context->staging, transfer->total);
        }
        ww_chunk *chunk = lane->slot ? ww_turn_next(self->turn) : NULL;
        if (!chunk) {
            break;
        }
        self->requests[i] = (request){.chunk = chunk, .start = ww_round_down(chunk->offset, BLOCK)};
        WW_TRY(submit(self, i));
    }
    return WW_OK;
}

static ww_status complete(reader *self, unsigned index, int result) {
    request *read = &self->requests[index];
    ww_chunk *chunk = read->chunk;
    self->turn->current = chunk;
    uint64_t reached = read->start + read->filled + (uint64_t)(result > 0 ? result : 0);
    if (reached >= chunk->offset + chunk->size) {
        ww_lane *lane = &self->lanes[index];
        read->chunk = NULL;
        return ww_lane_send(self->turn->transfer, lane, chunk,
                            ww_slot_source(lane->slot, chunk->offset - read->start),
                            WW_PATH_DIRECT);
    }
    /* The rest of a short read must start on a block too. */
    uint64_t filled = ww_round_down(reached, BLOCK) - read->start;
    read->fruitless = filled > read->filled ? 0 : read->fruitless + 1;
    read->filled = filled;
    bool passing = result > 0 || result == -EINTR || result == -EAGAIN;
    if (passing && read->fruitless < MOST_RETRIES && ww_chunk_check_size(chunk) == WW_OK) {
        return submit(self, index);
    }
    read->chunk = NULL;
    if (result == -EINVAL || result == -EOPNOTSUPP || result == -EFAULT || result == -EAGAIN ||
        result == -ENOMEM || result == -EPERM) {
        return refuse(-result, "the file system refuses a read with O_DIRECT");
    }
    int error = result < 0 ? -result : 0;
    return ww_chunk_fail(chunk, reached, error, strerror(error));
}

/* Waits for one read to end. If that cannot be done, every read is left behind with its slot. */
static ww_status reap(unsigned *index, int *result, reader *self) {
    double timeout = (double)self->turn->transfer->context->settings.timeout_ms / 1000;
    ww_wait wait = {0};
    struct io_uring_cqe *completion = NULL;
    int error = 0;
    do {
        struct __kernel_timespec nap = {.tv_nsec = (long long)(WW_NAP_SECONDS * 1e9)};
        error = -io_uring_wait_cqe_timeout(&self->ring, &completion, &nap);
    } while (error && ww_waited(&wait) < timeout);
    if (!error) {
        *index = (unsigned)completion->user_data;
        *result = completion->res;
        io_uring_cqe_seen(&self->ring, completion);
        self->in_flight--;
        return WW_OK;
    }
    const char *path = "";
    for (unsigned i = 0; i < self->depth; i++) {
        if (self->requests[i].chunk) {
            path = ww_chunk_file(self->requests[i].chunk)->path;
            ww_staging_abandon(&self->turn->transfer->context->staging);
            self->lanes[i].slot = NULL;
        }
    }
    self->in_flight = 0;
    return ww_fail_native(WW_ERR_TIMEOUT, error,
                          "%s: no read finished in %g s (WARPWAY_TIMEOUT_MS); is the storage hung?",
                          path, timeout);
}

static ww_status pump(reader *self) {
    unsigned index = 0;
    int result = 0;
    WW_TRY(fill(self));
    while (self->in_flight > 0) {
        /* Everything that is ready is sent before fill waits for any of it. */
        do {
            WW_TRY(reap(&index, &result, self));
            WW_TRY(complete(self, index, result));
        } while (self->in_flight > 0 && io_uring_cq_ready(&self->ring) > 0);
        WW_TRY(fill(self));
    }
    return WW_OK;
}

static ww_status run(ww_turn *turn) {
    uint64_t share = turn->transfer->context->settings.queue_depth / turn->queue->job.limit;
    reader self = {.turn = turn, .depth = (unsigned)ww_min(share, turn->queue->chunks.count)};
    int error = -io_uring_queue_init(self.depth, &self.ring, 0);
    if (error) {
        return refuse(error, "io_uring is refused");
    }
    ww_status status = self.ring.features & IORING_FEAT_EXT_ARG
                           ? pump(&self)
                           : refuse(ENOSYS, "io_uring is older than Linux 5.11");
    /* After a failure, the reads that are under way must still end before their slots go back. */
    while (self.in_flight > 0) {
        unsigned index = 0;
        int result = 0;
        ww_status reaped = reap(&index, &result, &self);
        if (reaped == WW_OK) {
            self.requests[index].chunk = NULL;
        } else {
            status = reaped;
        }
    }
    io_uring_queue_exit(&self.ring);
    return ww_lanes_close(turn->transfer, self.lanes, self.depth, status);
}

const ww_path_ops ww_path_direct = {prepare, ww_path_slot_window, workers, run};
