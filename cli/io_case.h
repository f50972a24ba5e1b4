/* One timed and verified case of `bench io`. */
#ifndef WARPWAY_CLI_IO_CASE_H
#define WARPWAY_CLI_IO_CASE_H

#include "io_rig.h"

#define CASE_PATHS 16 /* room for every ww_path */
#define CASE_PERCENTILES 4

typedef struct percentile {
    const char *name;
    double share;
} percentile;

extern const percentile case_percentiles[CASE_PERCENTILES];

typedef struct io_case {
    workload work;
    bool random;
    bool cold;

    outcome result; /* WW_ERR_UNAVAILABLE if it cannot run here */
    bool wrong;
    uint64_t requests;
    double seconds;
    double cpu_seconds;
    double latencies[CASE_PERCENTILES];
    uint64_t paths[CASE_PATHS];
} io_case;

/* Warms up, and then runs until about `seconds` have been timed. */
void case_run(io_case *self, rig *on, double seconds);

#endif
