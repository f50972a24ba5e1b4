/* Runs the rounds. While a member takes one out of the suppliers' buffers, a thread of its own
 * fills its other buffer with its part of the next. */
#ifndef WW_GROUP_RELAY_H
#define WW_GROUP_RELAY_H

#include "core/report.h"
#include "group/intake.h"

typedef struct ww_relay ww_relay;

/* Starts zeroed. The caller sets the first group, opens `schedule`, and lists `intake.sheets`. */
struct ww_relay {
    ww_party *party;
    int first_supplier;
    unsigned suppliers;
    /* On that thread: puts each piece at its place in `buffer`. If the party verifies, `crcs`
     * receives their sums. */
    ww_status (*supply)(ww_relay *relay, char *buffer, const ww_piece *pieces, uint32_t *crcs,
                        size_t count);
    void *user;

    ww_schedule schedule;
    ww_intake intake;
    uint32_t *crcs;   /* for each piece; all the suppliers', once the relay has run */
    ww_io_options io; /* for `supply` */

    ww_report report;
    pthread_t thread;
    bool has_thread;
    uint64_t next_round;
    char *next_buffer;
    ww_error outcome;
    atomic_bool canceled;
    _Atomic(uint64_t) supplied; /* changes while `supply` makes progress */
};

/* ww_party_open, with the room that the intake needs. */
ww_status ww_relay_open(ww_relay *self, ww_party_card card);

/* Collective, once the intake is planned. */
ww_status ww_relay_run(ww_relay *self);

/* Concludes and closes the party, releases the rest, and returns the party's outcome. `checked` is
 * what the caller is told after a success. */
ww_status ww_relay_end(ww_relay *self, ww_status mine, size_t checked);

#endif
