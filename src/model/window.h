/* Loading sheets that cannot go straight to their destinations.
 *
 * They are cut into parts, and a few megabytes of parts make a window. One transfer reads all the
 * windows, as they are stored, into a ring. Between parcels its workers have each window that has
 * arrived unpacked and recast, which frees its room for a later one. */
#ifndef WW_MODEL_WINDOW_H
#define WW_MODEL_WINDOW_H

#include "codec/codec.h"
#include "core/checksum.h"
#include "core/transfer.h"
#include "model/sheet.h"

/* A part's bytes may start up to this far into its room, to be aligned as they are in the file. */
#define WW_PART_ALIGNMENT 256

/* How the plain bytes of a part lie in the ring. */
typedef struct ww_footprint {
    uint64_t lead;  /* before the first row */
    uint64_t pitch; /* less than the tensor's where the gaps between rows are not read */
    uint64_t size;
    bool in_place;     /* it is unpacked straight into its destination instead */
    bool follows_on;   /* its first chunk is the last of the part before, and is unpacked once */
    uint64_t unpacked; /* what it adds to its window's */
    uint64_t room;     /* the most that it takes of the ring */
} ww_footprint;

/* Some of an array. */
typedef struct ww_stretch {
    size_t first;
    size_t count;
} ww_stretch;

typedef struct ww_window {
    _Atomic(uint64_t) arrived; /* first, so that a segment's counter leads to its window */
    uint64_t stored;
    uint64_t unpacked; /* room for chunks to be unpacked in */
    uint64_t room;
    uint64_t begin; /* in the ring, counting on over its laps */
    uint64_t end;
    ww_stretch parts;
    ww_stretch tasks;
    ww_stretch recasts;
    ww_stretch summands;
    ww_stretch tiles;
    atomic_bool claimed;
    atomic_bool done;
} ww_window;

/* The CRC-32C of a target's tensor as it passed through the ring. */
typedef struct ww_passing_sum {
    bool wanted;
    _Atomic(uint32_t) crc;
} ww_passing_sum;

/* Bytes of such a tensor, which have some of a window's tiles. */
typedef struct ww_summand {
    ww_passing_sum *sum;
    uint64_t size;
    uint64_t bytes_after;
} ww_summand;

/* Start it zeroed, but for the first four. */
typedef struct ww_passage {
    ww_context *context;
    const ww_model *model;
    bool on_gpu;
    ww_passing_sum *sums; /* for each target */

    ww_sheet_list parts;
    WW_ARRAY(ww_window) windows;
    uint64_t most_room; /* of one window */
    uint64_t total_room;
    /* The GPU has one window at a time, so all unpack in these bytes, which follow the ring. On the
     * host each has its own, in the ring. */
    uint64_t shared_room;
    size_t most_tasks; /* of all windows */

    ww_segment_list segments;
    WW_ARRAY(size_t) task_ends; /* for each part */
    struct {
        ww_pack_task *items; /* with room for most_tasks */
        size_t count;
    } tasks;
    WW_ARRAY(ww_recast) recasts;
    WW_ARRAY(ww_summand) summands;
    ww_tile_list tiles;
} ww_passage;

/* `before` is the previous part of the same window, or NULL. */
ww_footprint ww_footprint_of(const ww_passage *passage, const ww_sheet *part,
                             const ww_sheet *before);

/* Sorts the sheets, and makes the parts and windows. A window exceeds `room` only for one row, or
 * one band of scale blocks, which is kept whole up to `row_room`. */
ww_status ww_windows_plan(ww_passage *passage, ww_sheet_list *sheets, uint64_t room,
                          uint64_t row_room);

/* Gives the windows their places in the ring and lists their work, for which it reads indexes. */
ww_status ww_windows_lay_out(ww_passage *passage, char *ring, uint64_t ring_size);

/* WW_ERR_CHECKSUM, for a chunk of the tensor. */
ww_status ww_fail_chunk(const ww_model *model, size_t tensor, const char *cause);

/* Loads the sheets, and in the same transfer the `straight` segments. The context is entered. */
ww_status ww_windows_load(ww_passage *passage, ww_sheet_list *sheets,
                          const ww_segment_list *straight, const ww_io_options *io);

#endif
