/* What the KV store's files share. */
#ifndef WARPWAY_PYTHON_KV_H
#define WARPWAY_PYTHON_KV_H

#include "heap.h"

/* The GIL guards it. A store is shut to new calls, and destroyed once none is left. */
typedef struct store {
    ww_kv *kv;
    int calls;
    bool is_shut;
} store;

/* Converters for "O&". The first refuses a store that is shut, and the second a count that would
 * lose bits. */
int to_store(PyObject *handle, store **open);
int to_count(PyObject *number, uint32_t *count);

/* The status of a call on `open`, which must come with no Python code run since to_store. */
#define ON_STORE(open, call)                                                                       \
    ({                                                                                             \
        (open)->calls++;                                                                           \
        ww_status on_store = WITHOUT_GIL(call);                                                    \
        (open)->calls--;                                                                           \
        on_store;                                                                                  \
    })

#endif
