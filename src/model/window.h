/* A window is as many parts of sheets as fit one scratch buffer. Its bytes are read into that as
 * they are stored, unpacked if need be, and recast into their destinations. */
#ifndef WW_MODEL_WINDOW_H
#define WW_MODEL_WINDOW_H

#include "core/context.h"
#include "model/progress.h"
#include "model/sheet.h"

/* A part's bytes may start up to this far into its room, to be aligned as they are in the file. */
#define WW_PART_ALIGNMENT 256

/* How the plain bytes of a part lie in scratch. */
typedef struct ww_footprint {
    uint64_t lead;  /* before the first row */
    uint64_t pitch; /* less than the tensor's where the gaps between rows are not read */
    uint64_t size;
    bool in_place; /* it is unpacked straight into its destination instead */
    uint64_t room; /* with the stored bytes */
} ww_footprint;

ww_footprint ww_footprint_of(const ww_model *model, const ww_sheet *part);

static inline uint64_t ww_sheet_row_bytes(const ww_sheet *sheet) {
    return sheet->recast.columns * WW_ELEMENT_BYTES(sheet->recast.from);
}

typedef struct ww_window {
    size_t first; /* part */
    size_t count;
    uint64_t room;
    uint64_t bytes; /* of tensors, before they are recast */
} ww_window;

typedef struct ww_window_plan {
    ww_sheet_list parts;
    WW_ARRAY(ww_window) windows;
    uint64_t most_room;
} ww_window_plan;

/* A window exceeds `room` only if one row of scale blocks does. Start the plan zeroed, and free
 * its arrays after a failure too. */
ww_status ww_windows_plan(ww_window_plan *plan, const ww_model *model, const ww_sheet_list *sheets,
                          uint64_t room);

/* The CRC-32C of a target's tensor as it passed through the windows. */
typedef struct ww_passing_sum {
    bool wanted;
    _Atomic(uint32_t) crc;
} ww_passing_sum;

/* What all the windows of a load share. */
typedef struct ww_passage {
    ww_context *context;
    const ww_model *model;
    bool on_gpu;
    ww_passing_sum *sums; /* for each target */
    atomic_bool stopped;
} ww_passage;

ww_status ww_window_load(ww_passage *passage, const ww_sheet *parts, size_t count, char *scratch,
                         const ww_io_options *io);

/* Loads the sheets, a few windows at a time. `io` has `progress` attached. */
ww_status ww_windows_load(ww_passage *passage, const ww_sheet_list *sheets, const ww_io_options *io,
                          ww_progress *progress);

#endif
