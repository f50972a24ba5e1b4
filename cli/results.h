/* Tensors as they stand in the destination after a load. */
#ifndef WARPWAY_CLI_RESULTS_H
#define WARPWAY_CLI_RESULTS_H

#include "cli.h"

typedef struct result {
    ww_tensor tensor;
    const void *data;
    uint32_t digest;
    void *owned; /* the shape and name, where they are not the model's */
} result;

/* One for each target, followed by one for its scales if it has any. Returns the exit status. Call
 * results_free after a failure too. */
int results_list(result **results, size_t *result_count, const ww_model *model,
                 const ww_transform_target *targets, size_t count, const arguments *given);
void results_free(result *results, size_t count);

#endif
