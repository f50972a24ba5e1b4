/* The cases that bench attention's flags ask for. */
#ifndef WARPWAY_CLI_ATTENTION_SWEEP_H
#define WARPWAY_CLI_ATTENTION_SWEEP_H

#include "attention_case.h"

#define SWEEP_MOST_CASES 4096

typedef struct attention_axis {
    const char *flag;
    const char *key; /* in JSON */
    size_t field;    /* of attention_arguments */
    unsigned ops;    /* a bit for each operation that has it */
    const char *wanted;
    const char *const *names; /* NULL if its values are numbers */
    uint64_t most;
} attention_axis;

extern const attention_axis attention_axes[AXES];

bool attention_case_has(const attention_case *entry, axis which);

/* `cases` has room for SWEEP_MOST_CASES. Returns the exit status. */
int attention_sweep_plan(attention_case *cases, size_t *count, const arguments *given, bool on_gpu);

#endif
