/* Gets and puts for the paths on which the CPU copies between a file and pinned slots.
 *
 * Each worker cycles through just two small slots. They stay in the CPU's cache, so neither the
 * CPU's copy nor the DMA goes to DRAM, and that is what fills the link. */
#ifndef WW_PATHS_RELAY_H
#define WW_PATHS_RELAY_H

#include "paths/lane.h"

/* Moves all of a range of the chunk between its file and host memory. */
typedef ww_status ww_move_fn(const ww_chunk *chunk, bool put, char *memory, uint64_t offset,
                             uint64_t size);

/* Does a ww_carry_fn's work for a get. */
ww_status ww_relay_get(ww_transfer *transfer, ww_lane *lane, ww_lane *other, ww_parcel *parcel,
                       ww_move_fn *move);

/* Does a whole turn of a put. */
ww_status ww_relay_put(ww_turn *turn, ww_move_fn *move);

#endif
