/* What paths call as they work through a queue. */
#include "core/transfer.h"

#include "base/clock.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <warpway/text.h>

/* Long enough that draining a pipeline to give way costs little. */
#define TURN_SECONDS 0.02

static bool goes_on(ww_turn *turn) {
    ww_transfer *transfer = turn->transfer;
    const ww_order *order = transfer->order;
    turn->held_up = false;
    if (transfer->stopped || turn->queue->refused || (order->canceled && *order->canceled)) {
        return false;
    }
    if (order->gate && order->gate->advance(order->gate) != WW_OK) {
        ww_transfer_stop(transfer);
        return false;
    }
    return true;
}

static bool may_take(ww_turn *turn, size_t index) {
    const ww_queue *queue = turn->queue;
    ww_gate *gate = turn->transfer->order->gate;
    turn->held_up = index < queue->parcels.count && gate &&
                    !gate->is_open(gate, queue->parcels.items[index].chunks->segments);
    return index < queue->parcels.count && !turn->held_up;
}

ww_parcel *ww_turn_next(ww_turn *turn) {
    ww_queue *queue = turn->queue;
    if (turn->gave_way || !goes_on(turn)) {
        return NULL;
    }
    if (turn->may_give_way && ww_workers_wanted(&turn->transfer->crew->workers) &&
        ww_now() - turn->started > TURN_SECONDS) {
        turn->gave_way = true;
        return NULL;
    }
    for (size_t index = queue->next; may_take(turn, index);) {
        if (atomic_compare_exchange_weak(&queue->next, &index, index + 1)) {
            turn->current = queue->parcels.items[index].chunks;
            return &queue->parcels.items[index];
        }
    }
    return NULL;
}

bool ww_turn_await_gate(ww_turn *turn) {
    for (ww_wait wait = {0};
         goes_on(turn) && !may_take(turn, turn->queue->next) && turn->held_up;) {
        /* What it waits for may need this very thread. */
        bool needed = ww_workers_have_several_jobs(&turn->transfer->crew->workers);
        ww_pause(ww_waited(&wait) + (needed ? WW_NAP_SECONDS / 8 : 0));
        if (needed || wait.seconds > WW_NAP_SECONDS) {
            return false;
        }
    }
    return true;
}

void ww_transfer_note(ww_transfer *transfer, ww_path path, bool used, const char *reason) {
    if (transfer->options.report) {
        pthread_mutex_lock(&transfer->lock);
        ww_report_add_note(&transfer->report, path, used, reason);
        pthread_mutex_unlock(&transfer->lock);
    }
}

void ww_parcel_finish(ww_transfer *transfer, const ww_parcel *parcel, ww_path path) {
    uint64_t bytes = 0;
    WW_EACH_CHUNK(chunk, parcel) {
        for (uint32_t i = 0; i < chunk->count; i++) {
            ww_segment piece = ww_chunk_piece(chunk, i);
            bytes += piece.size;
            if (piece.moved) {
                *piece.moved += piece.size;
            }
        }
        chunk->done = true;
    }
    transfer->bytes[path] += bytes;
    transfer->crew->parcels_finished++;
}

typedef struct label {
    char text[224];
} label;

static label label_of(const ww_segment *segment, bool put) {
    label result;
    if (segment->tensor) {
        snprintf(result.text, sizeof result.text, "tensor " WW_QUOTED, segment->tensor);
    } else {
        snprintf(result.text, sizeof result.text, "the %s of %" PRIu64 " bytes at offset %" PRIu64,
                 put ? "put" : "get", segment->size, segment->offset);
    }
    return result;
}

ww_status ww_segments_check_size(const ww_segment *segments, size_t count, uint64_t file_size) {
    for (const ww_segment *segment = segments; segment < segments + count; segment++) {
        uint64_t end = segment->offset + segment->size;
        if (end > file_size) {
            bool shrank = file_size < (uint64_t)segment->file->opened.st_size;
            return ww_fail(WW_ERR_TRUNCATED, "%s: ends %s before %s does%s", segment->file->path,
                           ww_size_format(end - file_size).text, label_of(segment, false).text,
                           shrank ? "; it shrank after it was opened" : "");
        }
    }
    return WW_OK;
}

ww_status ww_chunk_check_size(const ww_chunk *chunk, bool put) {
    if (put) {
        return WW_OK;
    }
    struct stat state;
    WW_TRY(ww_file_stat(&state, ww_chunk_file(chunk)));
    return ww_segments_check_size(chunk->segments, chunk->count, (uint64_t)state.st_size);
}

ww_status ww_parcel_check_size(const ww_parcel *parcel) {
    struct stat state = {0};
    WW_EACH_CHUNK(chunk, parcel) {
        if (chunk == parcel->chunks || ww_chunk_file(chunk) != ww_chunk_file(chunk - 1)) {
            WW_TRY(ww_file_stat(&state, ww_chunk_file(chunk)));
        }
        WW_TRY(ww_segments_check_size(chunk->segments, chunk->count, (uint64_t)state.st_size));
    }
    return WW_OK;
}

ww_status ww_chunk_fail(const ww_chunk *chunk, bool put, uint64_t offset, int native,
                        const char *cause) {
    WW_TRY(ww_chunk_check_size(chunk, put));
    const ww_segment *segment = chunk->segments;
    while (segment < chunk->segments + chunk->count - 1 &&
           segment->offset + segment->size <= offset) {
        segment++;
    }
    if (native == 0 && !put) {
        return ww_fail(WW_ERR_TRUNCATED,
                       "%s: ended at byte %" PRIu64 ", within %s; was it being rewritten?",
                       segment->file->path, offset, label_of(segment, put).text);
    }
    return ww_fail_native(WW_ERR_IO, native ? native : EIO,
                          "%s: %s %s failed at byte %" PRIu64 ": %s", segment->file->path,
                          put ? "writing" : "reading", label_of(segment, put).text, offset,
                          native ? cause : strerror(EIO));
}
