/* The members of a job while it starts, and the all-gather by which they talk. */
#ifndef WW_HEAP_BOOTSTRAP_H
#define WW_HEAP_BOOTSTRAP_H

#include "base/error.h"

#include <warpway/heap.h>

typedef struct ww_bootstrap {
    int pe;
    int count;
    double timeout;
    const ww_heap_options *options;
    bool broken; /* an all-gather has failed, so no other is tried */
} ww_bootstrap;

ww_status ww_bootstrap_join(ww_bootstrap *job, const ww_heap_options *options, double timeout);
ww_status ww_bootstrap_all_gather(ww_bootstrap *job, void *all, const void *mine, size_t size);

/* Collective: fails on every PE if `mine`, this thread's last failure, is one on any. */
ww_status ww_bootstrap_agree(ww_bootstrap *job, ww_status mine);

int ww_meeting_size(const ww_meeting *meeting);
ww_status ww_meeting_all_gather(ww_meeting *meeting, int pe, void *all, const void *mine,
                                size_t size, double timeout);

#endif
