/* What the heap's files share. Addresses and issuers come from Python as integers, by "K". */
#ifndef WARPWAY_PYTHON_HEAP_H
#define WARPWAY_PYTHON_HEAP_H

#include "native.h"

_Static_assert(sizeof(void *) == sizeof(unsigned long long), "\"K\" fills a pointer");

#define TILE_FORMAT "(KKKK)"
#define TILE_FIELDS(tile)                                                                          \
    &(tile).rows, &(tile).row_size, &(tile).destination_pitch, &(tile).source_pitch

/* The status of a call that may wait. */
#define WITHOUT_GIL(call)                                                                          \
    ({                                                                                             \
        PyThreadState *released = PyEval_SaveThread();                                             \
        ww_status outcome = (call);                                                                \
        PyEval_RestoreThread(released);                                                            \
        outcome;                                                                                   \
    })

int to_heap(PyObject *handle, void **heap);

static inline PyObject *none_or_error(ww_status status) {
    return status == WW_OK ? Py_NewRef(Py_None) : raise_error(status);
}

#endif
