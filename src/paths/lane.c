#include "paths/lane.h"

#include <string.h>

/* A copy call occupies the link for about as long as this many bytes do. */
#define SMALL_PIECE (128 * WW_KIB)
/* Up to this many small pieces are copied too, which needs no free multiprocessor. */
#define FEW_PIECES 4

static bool wants_kernel(ww_transfer *transfer, const ww_chunk *chunk, ww_source source,
                         ww_path path) {
    unsigned small = 0;
    for (uint32_t i = 0; i < chunk->count && small <= FEW_PIECES; i++) {
        small += ww_chunk_piece(chunk, i).size < SMALL_PIECE;
    }
    /* The driver may serve a small copy by reading the source with the CPU. */
    if (small <= (source.mapped_file ? 0 : FEW_PIECES)) {
        return false;
    }
    const char *fault = ww_gpu_about(transfer->gpu)->scatter_fault;
    if (*fault) {
        ww_transfer_note(transfer, path, true, fault);
    }
    return !*fault;
}

static ww_status start_copies(ww_gpu *gpu, ww_gpu_queue queue, ww_slot *slot, const ww_chunk *chunk,
                              ww_source source) {
    unsigned entries = 0;
    for (uint32_t i = 0; i < chunk->count; i++) {
        ww_segment piece = ww_chunk_piece(chunk, i);
        uint32_t at = (uint32_t)(piece.offset - chunk->offset);
        if (queue == WW_GPU_KERNELS && piece.size < SMALL_PIECE) {
            slot->entries[entries++] =
                (ww_scatter_entry){(uintptr_t)piece.destination, at, (uint32_t)piece.size};
        } else {
            WW_TRY(ww_gpu_copy(gpu, queue, piece.destination, source.bytes + at, piece.size));
        }
    }
    const char *entries_view = slot->view + ((char *)slot->entries - slot->host);
    return entries > 0 ? ww_gpu_scatter(gpu, source.view, entries_view, entries) : WW_OK;
}

ww_status ww_lane_send(ww_transfer *transfer, ww_lane *lane, ww_chunk *chunk, ww_source source,
                       ww_path path) {
    if (!transfer->gpu) {
        for (uint32_t i = 0; i < chunk->count; i++) {
            ww_segment piece = ww_chunk_piece(chunk, i);
            memcpy(piece.destination, source.bytes + (piece.offset - chunk->offset), piece.size);
        }
        ww_chunk_finish(transfer, chunk, path);
        return WW_OK;
    }
    ww_gpu_queue queue =
        wants_kernel(transfer, chunk, source, path) ? WW_GPU_KERNELS : WW_GPU_COPIES;
    ww_status status = start_copies(transfer->gpu, queue, lane->slot, chunk, source);
    /* Recorded after a failure too, since earlier copies of the chunk are under way. */
    ww_status recorded = ww_gpu_event_record(transfer->gpu, lane->slot->sent, queue);
    if (status != WW_OK) {
        ww_gpu_event_wait(transfer->gpu, lane->slot->sent);
        return ww_error_last()->status;
    }
    lane->chunk = chunk;
    lane->path = path;
    return recorded;
}

ww_status ww_lane_send_held(ww_transfer *transfer, ww_lane *lane) {
    ww_chunk *chunk = lane->held;
    lane->held = NULL;
    return chunk
               ? ww_lane_send(transfer, lane, chunk, ww_slot_source(lane->slot, 0), WW_PATH_STAGED)
               : WW_OK;
}

ww_status ww_lane_settle(ww_transfer *transfer, ww_lane *lane) {
    WW_TRY(ww_lane_send_held(transfer, lane));
    ww_chunk *chunk = lane->chunk;
    lane->chunk = NULL;
    ww_status status = chunk ? ww_gpu_event_wait(transfer->gpu, lane->slot->sent) : WW_OK;
    ww_mapping_close(&lane->mapping);
    if (!chunk || status != WW_OK) {
        return status;
    }
    /* A mapping shows zeros or stale pages past a new end of file, where a read would fall short.
     */
    if (lane->path == WW_PATH_MAPPED) {
        WW_TRY(ww_chunk_check_size(chunk));
    }
    ww_chunk_finish(transfer, chunk, lane->path);
    return WW_OK;
}

ww_status ww_lanes_close(ww_transfer *transfer, ww_lane *lanes, size_t count, ww_status status) {
    ww_error first;
    if (status != WW_OK) {
        first = *ww_error_last();
    }
    for (ww_lane *lane = lanes; lane < lanes + count; lane++) {
        ww_status settled = ww_lane_settle(transfer, lane);
        /* A refusal must not hide a real failure. */
        if (settled != WW_OK && (status == WW_OK || status == WW_ERR_UNAVAILABLE)) {
            status = settled;
            first = *ww_error_last();
        }
        ww_staging_return(&transfer->context->staging, lane->slot);
    }
    if (status != WW_OK) {
        *ww_error_last() = first;
    }
    return status;
}

ww_status ww_lane_take_slot(ww_transfer *transfer, ww_lane *lane) {
    return lane->slot ? WW_OK
                      : ww_staging_take(&lane->slot, &transfer->context->staging, transfer->total);
}

static ww_status next_lane(ww_lane **lane, ww_transfer *transfer, ww_lane lanes[2]) {
    if (!transfer->gpu) {
        return WW_OK;
    }
    if (!lanes[0].slot) {
        return ww_lane_take_slot(transfer, lanes);
    }
    if (!lanes[1].slot) {
        lanes[1].slot = ww_staging_take_spare(&transfer->context->staging, transfer->total);
    }
    *lane = *lane == lanes && lanes[1].slot ? lanes + 1 : lanes;
    return ww_lane_settle(transfer, *lane);
}

ww_status ww_lanes_run(ww_turn *turn, ww_carry_fn *carry) {
    ww_lane lanes[2] = {0};
    ww_lane *lane = lanes;
    ww_status status = WW_OK;
    for (ww_chunk *chunk = NULL; status == WW_OK && (chunk = ww_turn_next(turn));) {
        status = next_lane(&lane, turn->transfer, lanes);
        if (status == WW_OK) {
            status = carry(turn->transfer, lane, &lanes[lane == lanes], chunk);
        }
    }
    return ww_lanes_close(turn->transfer, lanes, WW_COUNT(lanes), status);
}
