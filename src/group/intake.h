/* What one member takes out of each round. */
#ifndef WW_GROUP_INTAKE_H
#define WW_GROUP_INTAKE_H

#include "group/pull.h"
#include "group/schedule.h"
#include "model/sheet.h"

/* Starts zeroed, but for `sheets`. */
typedef struct ww_intake {
    ww_sheet_list sheets;
    size_t first_open; /* the sheets before it are complete */
    /* A band of rows is quantised whole. One that lies in several pieces is first put together. */
    uint64_t *band_places; /* for each sheet */
    uint64_t bands_size;
    char *bands;
    char *landing;
    ww_pull_list pulls;
    ww_pull_list band_pulls;
} ww_intake;

/* A round's pieces, and where they are. */
typedef struct ww_round {
    const ww_piece *pieces;
    size_t count;
    int first_supplier; /* a rank */
    unsigned suppliers;
    uint64_t buffer; /* from the start of each supplier's area */
} ww_round;

/* Checks that the sheets' memory is on the heap's device, marks what they want, and sets
 * `bands_size`. */
ww_status ww_intake_plan(ww_intake *self, ww_schedule *schedule, ww_context *context);

/* Rounds come in order. */
ww_status ww_intake_take(ww_intake *self, ww_party *party, const ww_round *round);
void ww_intake_close(ww_intake *self);

/* WW_ERR_INVALID, naming the tensor, unless its memory is on the context's device. */
ww_status ww_check_on_device(ww_gpu_allocation *known, ww_context *context, const ww_tensor *tensor,
                             uint64_t address, uint64_t size);

#endif
