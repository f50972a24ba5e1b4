/* Matching a model's tensors against users' names and globs. */
#ifndef WW_MODEL_PATTERNS_H
#define WW_MODEL_PATTERNS_H

#include <warpway/model.h>

/* For each of the model's tensors, the pattern that decides it, counting from 1, or 0. */
typedef struct ww_matches {
    size_t *chosen;
    const ww_model *model;
    const char *purpose; /* ends a message, as in "to slice" */
    /* If set, globs pass over the tensors that it refuses. */
    bool (*suits)(const ww_tensor *tensor);
} ww_matches;

/* Adds pattern `number`. A name overrules globs, and a glob takes only what is still free. */
ww_status ww_matches_add(const ww_matches *matches, const char *pattern, size_t number);

#endif
