/* Timed and verified loads of one model. */
#ifndef WARPWAY_CLI_TRIAL_H
#define WARPWAY_CLI_TRIAL_H

#include "cli.h"

typedef struct subject {
    const char *const *paths;
    size_t path_count;
    ww_context *context; /* borrowed */
    ww_model *model;
    uint32_t *expected;    /* each tensor's CRC-32C */
    uint64_t stored_bytes; /* of its files */
    bool packed;           /* any of them */
    bool in_memory;        /* so it cannot be cold */
} subject;

typedef struct trial {
    const subject *subject;
    const char *via;
    bool cold;
    char refusal[1024]; /* why it could not run; empty if it did */
    double seconds[100];
    size_t runs;
    bool wrong;
    uint64_t host_staging;
    uint64_t gpu_staging;
    ww_report *report; /* of the last run */
} trial;

/* Opens the model and reads it once, which leaves it in the page cache. Its tensors must be what
 * plain reads give, or if it is packed, what the CPU decodes; or if `original` is set, the same as
 * that one's. Returns an exit status. */
int subject_open(subject *self, const subject *original, const arguments *given);
void subject_close(subject *self);

/* Adds a run. A path that cannot run here is no failure: it sets `refusal`. */
ww_status trial_run(trial *self);

double trial_median(const trial *self);
double trial_best(const trial *self);

#endif
