/* Models that a benchmark writes in its --dir, and removes afterwards. */
#ifndef WARPWAY_CLI_SCRATCH_MODEL_H
#define WARPWAY_CLI_SCRATCH_MODEL_H

#include "cli.h"

#include <limits.h>
#include <signal.h>

typedef struct scratch_model {
    char folder[PATH_MAX];
    const char *path; /* the folder, while it exists */
} scratch_model;

/* Both return an exit status, and may leave something to remove whatever it is. */
int scratch_model_generate(scratch_model *self, const arguments *given,
                           const volatile sig_atomic_t *stop);
int scratch_model_copy(scratch_model *self, const arguments *given, ww_context *context,
                       const char *const *paths, size_t path_count, bool pack);

void scratch_model_remove(scratch_model *self);

#endif
