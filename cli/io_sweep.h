/* The cases that the flags of `bench io` ask for. */
#ifndef WARPWAY_CLI_IO_SWEEP_H
#define WARPWAY_CLI_IO_SWEEP_H

#include "cli.h"
#include "io_case.h"

/* Indexed by ww_operation, `random` and issuer. */
extern const char *const operation_names[];
extern const char *const pattern_names[];
extern const char *const issuer_names[];

typedef struct io_sweep {
    io_case *cases; /* reads before writes, and cached before cold; the caller frees them */
    size_t count;
    uint64_t memory_size; /* that they need */
} io_sweep;

/* Returns an exit status. */
int sweep_plan(io_sweep *self, const arguments *given);

#endif
