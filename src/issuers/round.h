/* A round is requests of a batch, alike in direction and kind of memory, that run as one transfer.
 */
#ifndef WW_ISSUERS_ROUND_H
#define WW_ISSUERS_ROUND_H

#include "core/transfer.h"

#include <warpway/batch.h>

typedef struct ww_submission ww_submission;

typedef struct ww_item {
    STAILQ_ENTRY(ww_item) link;
    ww_submission *submission;
    const ww_store *store;
    ww_request request;
    bool on_gpu;
    _Atomic(uint64_t) moved;
    ww_status status; /* WW_PENDING until it has an outcome */
    int native;
    char *message; /* NULL on success and for a cancel */
} ww_item;

/* The requests of one call of ww_batch_submit. */
struct ww_submission {
    ww_submission *next_spent;
    ww_holdings held;
    ww_gpu_event *mark; /* the stream's work at the time */
    uint64_t number;
    size_t count;
    size_t uncollected;
    ww_item items[];
};

/* Gives each item its outcome, and reorders `items`. Only the first item's submission may have a
 * mark. */
void ww_round_run(ww_context *context, ww_item **items, size_t count, const ww_io_options *options,
                  const atomic_bool *canceled);

#endif
