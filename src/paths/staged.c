/* Any file, by pread, through pinned slots.
 *
 * Each worker cycles through just two small slots. They stay in the CPU's cache, so neither the
 * copy into them nor the DMA out of them goes to DRAM, and that is what fills the link. */
#include "paths/lane.h"
#include "paths/paths.h"

#include <string.h>

/* A system call costs about as much as copying this much a second time. */
#define WORTH_OWN_READ (16 * WW_KIB)

static ww_status read_range(const ww_chunk *chunk, char *buffer, uint64_t offset, uint64_t size) {
    uint64_t got = 0;
    int error = ww_file_read(&got, ww_chunk_file(chunk), buffer, size, offset);
    return got == size ? WW_OK : ww_chunk_fail(chunk, offset + got, error, strerror(error));
}

static ww_status carry(ww_transfer *transfer, ww_lane *lane, ww_lane *other, ww_chunk *chunk) {
    if (!transfer->gpu && (chunk->count - 1) * WORTH_OWN_READ < chunk->size) {
        for (uint32_t i = 0; i < chunk->count; i++) {
            ww_segment piece = ww_chunk_piece(chunk, i);
            WW_TRY(read_range(chunk, piece.destination, piece.offset, piece.size));
        }
        ww_chunk_finish(transfer, chunk, WW_PATH_STAGED);
        return WW_OK;
    }
    WW_TRY(ww_lane_take_slot(transfer, lane));
    /* DMA out of a core's own cache slows that core's copying. So the other slot is sent only once
     * most of this one has been read, which has pushed it out to the shared cache. */
    uint64_t most = ww_round_down(chunk->size - (chunk->size / 4), 64 * WW_KIB);
    char *slot = lane->slot->host;
    WW_TRY(read_range(chunk, slot, chunk->offset, most));
    WW_TRY(ww_lane_send_held(transfer, other));
    WW_TRY(read_range(chunk, slot + most, chunk->offset + most, chunk->size - most));
    lane->held = chunk;
    return transfer->gpu ? WW_OK : ww_lane_send_held(transfer, lane);
}

static ww_status run(ww_turn *turn) {
    return ww_lanes_run(turn, carry);
}

const ww_path_ops ww_path_staged = {ww_path_accept_all, ww_path_slot_window, ww_path_all_workers,
                                    run};
