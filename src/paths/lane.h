/* The last leg, which the paths share: from where a chunk was read to its pieces' destinations.
 * A lane carries one chunk at a time. */
#ifndef WW_PATHS_LANE_H
#define WW_PATHS_LANE_H

#include "core/transfer.h"

typedef struct ww_lane {
    ww_slot *slot;
    ww_chunk *held;     /* read into the slot by staged, and not yet sent */
    ww_chunk *chunk;    /* on its way to the destination, or NULL */
    ww_path path;       /* which gets the credit when it has arrived */
    ww_mapping mapping; /* closed when it has arrived */
} ww_lane;

/* Where a chunk's first byte lies. */
typedef struct ww_source {
    const char *bytes;
    const char *view; /* the same place as kernels see it */
    bool mapped_file; /* so the CPU must not touch it */
} ww_source;

static inline ww_source ww_slot_source(const ww_slot *slot, uint64_t offset) {
    return (ww_source){slot->host + offset, slot->view ? slot->view + offset : NULL, false};
}

/* Starts the copies; settle the lane before their source is reused. */
ww_status ww_lane_send(ww_transfer *transfer, ww_lane *lane, ww_chunk *chunk, ww_source source,
                       ww_path path);

/* Sends the chunk that the lane holds, if any. */
ww_status ww_lane_send_held(ww_transfer *transfer, ww_lane *lane);

/* Waits for what the lane holds or has sent, and finishes the chunk. */
ww_status ww_lane_settle(ww_transfer *transfer, ww_lane *lane);

/* Settles the lanes and returns their slots. An earlier failure, `status`, stands. */
ww_status ww_lanes_close(ww_transfer *transfer, ww_lane *lanes, size_t count, ww_status status);

/* Gives a lane that has no slot its thread's first. */
ww_status ww_lane_take_slot(ww_transfer *transfer, ww_lane *lane);

/* Calls `carry` for each chunk of the turn with a settled lane. Towards a GPU it alternates between
 * two lanes, both with slots, so that one is filled while the `other` is sent. */
typedef ww_status ww_carry_fn(ww_transfer *transfer, ww_lane *lane, ww_lane *other,
                              ww_chunk *chunk);
ww_status ww_lanes_run(ww_turn *turn, ww_carry_fn *carry);

#endif
