/* Shows the caller one job where there are many gets or puts. */
#ifndef WW_MODEL_PROGRESS_H
#define WW_MODEL_PROGRESS_H

#include "base/clock.h"
#include "base/error.h"

#include <warpway/io.h>

typedef struct ww_progress {
    ww_progress_fn callback;
    void *user;
    uint64_t before; /* bytes that the earlier steps have moved */
    uint64_t total;
    bool idle; /* this step's own bytes do not count */
    double last_told;
} ww_progress;

static inline bool ww_progress_relay(void *user, uint64_t done, uint64_t total) {
    (void)total;
    const ww_progress *whole = user;
    return whole->callback(whole->user, whole->before + (whole->idle ? 0 : done), whole->total);
}

/* Tells of `done` bytes of this step, outside any get or put. */
static inline ww_status ww_progress_tell(ww_progress *whole, uint64_t done) {
    return !whole->callback || whole->callback(whole->user, whole->before + done, whole->total)
               ? WW_OK
               : ww_fail(WW_ERR_CANCELED, "canceled by the progress callback");
}

/* For a wait to call between its polls. */
static inline ww_status ww_progress_tell_rarely(void *user) {
    ww_progress *whole = user;
    if (ww_now() - whole->last_told < WW_NAP_SECONDS) {
        return WW_OK;
    }
    whole->last_told = ww_now();
    return ww_progress_tell(whole, 0);
}

/* Sends the progress of `options` through `whole`. */
static inline void ww_progress_attach(ww_progress *whole, ww_io_options *options) {
    whole->callback = options->progress;
    whole->user = options->progress_user;
    options->size = sizeof *options;
    options->progress = options->progress ? ww_progress_relay : NULL;
    options->progress_user = whole;
}

#endif
