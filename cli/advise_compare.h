/* Pairs the kernels of two profiles, and finds what changed. */
#ifndef WARPWAY_CLI_ADVISE_COMPARE_H
#define WARPWAY_CLI_ADVISE_COMPARE_H

#include "advise_profile.h"

/* In the order in which they are reported. */
typedef enum outcome {
    REGRESSED,
    ONLY_AFTER,
    IMPROVED,
    ONLY_BEFORE,
    UNTIMED,
    UNCHANGED,
    OUTCOME_COUNT
} outcome;

typedef struct pair {
    const kernel *before; /* one of the two may be NULL */
    const kernel *after;
    const kernel *latest; /* the other if `after` is NULL */
    outcome outcome;
} pair;

/* By outcome, then by the time at stake. The caller frees it; NULL if memory is short. */
pair *compare_profiles(size_t *count, const profile *before, const profile *after);

/* Lists the metrics that moved enough to explain a change, causes before effects. */
size_t compare_metrics(metric changed[METRIC_COUNT], const pair *both);

#endif
