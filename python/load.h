/* What the files that work on models share. */
#ifndef WARPWAY_PYTHON_LOAD_H
#define WARPWAY_PYTHON_LOAD_H

#include "native.h"

/* A converter for "O&". */
int to_model(PyObject *handle, void **model);

/* A new Entry. `transform` is NULL for a tensor that is loaded as it is. */
PyObject *describe_tensor(PyTypeObject *entry_type, const ww_tensor *tensor, size_t index,
                          const ww_transform *transform);

#endif
