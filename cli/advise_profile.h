/* A profile from Nsight Compute: bytes in, kernels out. */
#ifndef WARPWAY_CLI_ADVISE_PROFILE_H
#define WARPWAY_CLI_ADVISE_PROFILE_H

#include "advise_metric.h"

#include <stddef.h>

#define PROFILE_MOST_BYTES ((size_t)1 << 30)
#define PROFILE_MOST_LAUNCHES 200000

#define PROFILE_COMMAND "ncu --set full --csv --page raw --log-file profile.csv PROGRAM"

typedef struct launch {
    size_t order; /* in the file */
    double count; /* more than 1 in a summary */
    readings readings;
    const char *key; /* what tells it from the other launches of its kernel */
    char name[];
} launch;

/* The launches that have one name, grid size and block size. Times are NAN if none was timed. */
typedef struct kernel {
    const char *name;
    size_t stem;          /* its size without the parameters */
    const double *values; /* of the launch with half the total time on either side of it */
    size_t order;
    double launches;
    double total;
    double mean;
    double shortest;
    double longest;
} kernel;

typedef struct profile {
    launch **launches;
    size_t launch_count;
    kernel *kernels; /* the longest in total first */
    size_t kernel_count;
    double total;
    char error[512];
} profile;

/* Fills `error` if it returns false. Free the profile either way. */
bool profile_parse(profile *self, const void *bytes, size_t size);
void profile_free(profile *self);

/* Makes `kernels` from `launches`. False if memory is short. */
bool profile_summarise(profile *self);

/* Orders two values, with NAN first. */
int order_of(double first, double second);

/* For text with no table of metrics: what it is, and how to get one. */
const char *profile_refusal(const char *text);

#endif
