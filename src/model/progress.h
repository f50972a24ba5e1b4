/* Shows the caller one job where there are many gets or puts. */
#ifndef WW_MODEL_PROGRESS_H
#define WW_MODEL_PROGRESS_H

#include "base/numbers.h"

#include <warpway/io.h>

typedef struct ww_progress {
    ww_progress_fn callback;
    void *user;
    uint64_t before; /* bytes that the earlier steps have moved */
    uint64_t total;
    bool idle; /* this step's own bytes do not count */
} ww_progress;

static inline bool ww_progress_relay(void *user, uint64_t done, uint64_t total) {
    (void)total;
    const ww_progress *whole = user;
    /* Tiny packed tensors are stored in more bytes than they have. */
    done = ww_min(whole->before + (whole->idle ? 0 : done), whole->total);
    return whole->callback(whole->user, done, whole->total);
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
