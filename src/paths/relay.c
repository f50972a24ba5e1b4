#include "paths/relay.h"

/* A system call costs about as much as copying this much a second time. */
#define WORTH_OWN_CALL (16 * WW_KIB)

static bool needs_slot(const ww_transfer *transfer, const ww_parcel *parcel) {
    uint64_t calls_saved = 0;
    uint64_t bytes = 0;
    WW_EACH_CHUNK(chunk, parcel) {
        calls_saved += chunk->count - 1;
        bytes += chunk->size;
    }
    return transfer->gpu || calls_saved * WORTH_OWN_CALL >= bytes;
}

static ww_status move_pieces(ww_transfer *transfer, ww_path path, ww_parcel *parcel,
                             ww_move_fn *move) {
    WW_EACH_CHUNK(chunk, parcel) {
        for (uint32_t i = 0; i < chunk->count; i++) {
            ww_segment piece = ww_chunk_piece(chunk, i);
            WW_TRY(move(chunk, transfer->put, piece.memory, piece.offset, piece.size));
        }
    }
    ww_parcel_finish(transfer, parcel, path);
    return WW_OK;
}

ww_status ww_relay_get(ww_transfer *transfer, ww_lane *lane, ww_lane *other, ww_parcel *parcel,
                       ww_move_fn *move) {
    if (!needs_slot(transfer, parcel)) {
        return move_pieces(transfer, lane->path, parcel, move);
    }
    WW_TRY(ww_lane_take_slot(transfer, lane));
    /* DMA out of a core's own cache slows that core's copying. So the other slot is sent only once
     * most of a large chunk has been read, which has pushed it out to the shared cache. */
    WW_EACH_CHUNK(chunk, parcel) {
        char *place = lane->slot->host + chunk->place;
        uint64_t most =
            other->held ? ww_round_down(chunk->size - (chunk->size / 4), 64 * WW_KIB) : 0;
        if (most > 0) {
            WW_TRY(move(chunk, false, place, chunk->offset, most));
        }
        WW_TRY(ww_lane_send_held(transfer, other));
        WW_TRY(move(chunk, false, place + most, chunk->offset + most, chunk->size - most));
    }
    lane->held = parcel;
    return transfer->gpu ? WW_OK : ww_lane_send_held(transfer, lane);
}

static ww_status write_slot(ww_transfer *transfer, ww_lane *lane, ww_parcel *parcel,
                            ww_move_fn *move) {
    WW_TRY(ww_lane_wait(transfer, lane));
    WW_EACH_CHUNK(chunk, parcel) {
        WW_TRY(move(chunk, true, lane->slot->host + chunk->place, chunk->offset, chunk->size));
    }
    ww_parcel_finish(transfer, parcel, lane->path);
    return WW_OK;
}

/* Given a second slot, the next parcel comes from the GPU while this one is written. */
static ww_status put_parcels(ww_turn *turn, ww_lane lanes[2], ww_move_fn *move) {
    ww_transfer *transfer = turn->transfer;
    ww_parcel *fetched = NULL;
    size_t lane = 0; /* that has it */
    for (ww_parcel *next = NULL; (next = ww_turn_next(turn));) {
        if (!needs_slot(transfer, next)) {
            WW_TRY(move_pieces(transfer, lanes->path, next, move));
            continue;
        }
        WW_TRY(ww_lane_take_slot(transfer, lanes));
        if (fetched && transfer->gpu && !lanes[1].slot) {
            lanes[1].slot = ww_staging_take_spare(&transfer->crew->staging, transfer->effort);
        }
        if (fetched && !lanes[1].slot) {
            WW_TRY(write_slot(transfer, lanes, fetched, move));
            fetched = NULL;
        }
        lane = fetched ? 1 - lane : 0;
        WW_TRY(ww_lane_copy(transfer, &lanes[lane], next, ww_slot_place(lanes[lane].slot)));
        if (fetched) {
            WW_TRY(write_slot(transfer, &lanes[1 - lane], fetched, move));
        }
        fetched = next;
    }
    return fetched ? write_slot(transfer, &lanes[lane], fetched, move) : WW_OK;
}

ww_status ww_relay_put(ww_turn *turn, ww_move_fn *move) {
    ww_lane lanes[2] = {{.path = turn->queue->path}, {.path = turn->queue->path}};
    return ww_lanes_close(turn->transfer, lanes, WW_COUNT(lanes), put_parcels(turn, lanes, move));
}
