/* The extension behind the warpway package: handles, tensor lists and the load call. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <sys/mman.h>
#include <warpway/warpway.h>

#define CONTEXT "warpway.Context"
#define MODEL "warpway.Model"
#define REPORT "warpway.Report"

/* warpway.errors chooses the exception for a status. */
static PyObject *raise_error(ww_status status) {
    /* Built first, since running Python code may free a handle and overwrite the message. */
    PyObject *details = Py_BuildValue("isi", (int)status, ww_error_message(), ww_error_native());
    PyObject *errors = details ? PyImport_ImportModule("warpway.errors") : NULL;
    PyObject *error = errors ? PyObject_CallMethod(errors, "from_status", "O", details) : NULL;
    if (error) {
        PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    }
    Py_XDECREF(error);
    Py_XDECREF(errors);
    Py_XDECREF(details);
    return NULL;
}

static int to_context(PyObject *handle, void **context) {
    return (*context = PyCapsule_GetPointer(handle, CONTEXT)) != NULL;
}

static int to_model(PyObject *handle, void **model) {
    return (*model = PyCapsule_GetPointer(handle, MODEL)) != NULL;
}

static int to_report(PyObject *handle, void **report) {
    return (*report = PyCapsule_GetPointer(handle, REPORT)) != NULL;
}

static void close_model(PyObject *handle) {
    ww_model_close(PyCapsule_GetPointer(handle, MODEL));
}

static void destroy_report(PyObject *handle) {
    ww_report_destroy(PyCapsule_GetPointer(handle, REPORT));
}

/* Both take over the reference to `item`, which may be NULL after a failure. They return NULL,
 * having dropped the container, if anything failed. */
static PyObject *append(PyObject *list, PyObject *item) {
    if (list && (!item || PyList_Append(list, item) != 0)) {
        Py_CLEAR(list);
    }
    Py_XDECREF(item);
    return list;
}

static PyObject *put(PyObject *tuple, Py_ssize_t index, PyObject *item) {
    if (!item || PyTuple_SetItem(tuple, index, item) != 0) {
        Py_CLEAR(tuple);
    }
    return tuple;
}

/* A context lasts as long as the process: freeing GPU resources while Python and CUDA shut down is
 * not safe. */
static PyObject *open_context(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ww_context_options options = WW_OPTIONS(ww_context_options);
    if (!PyArg_ParseTuple(arguments, "s", &options.device)) {
        return NULL;
    }
    ww_context *context = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ww_status status = ww_context_create(&context, &options);
    PyEval_RestoreThread(thread);
    return status == WW_OK ? PyCapsule_New(context, CONTEXT, NULL) : raise_error(status);
}

static PyObject *trim(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *context = NULL;
    if (!to_context(handle, &context)) {
        return NULL;
    }
    PyThreadState *thread = PyEval_SaveThread();
    ww_context_trim(context);
    PyEval_RestoreThread(thread);
    Py_RETURN_NONE;
}

static PyObject *available(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *context = NULL;
    uint64_t size = 0;
    if (!to_context(handle, &context)) {
        return NULL;
    }
    ww_status status = ww_memory_available(&size, context);
    return status == WW_OK ? PyLong_FromUnsignedLongLong(size) : raise_error(status);
}

static PyObject *open_model(PyObject *Py_UNUSED(module), PyObject *encoded_paths) {
    Py_ssize_t count = PyTuple_Size(encoded_paths);
    if (count < 0) {
        return NULL;
    }
    char **paths = (char **)PyMem_Malloc((size_t)count * sizeof(char *));
    if (!paths) {
        return PyErr_NoMemory();
    }
    for (Py_ssize_t i = 0; i < count; i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(encoded_paths, i), &paths[i], NULL) != 0) {
            PyMem_Free((void *)paths);
            return NULL;
        }
    }
    ww_model *model = NULL;
    PyThreadState *thread = PyEval_SaveThread();
    ww_status status = ww_model_open_paths(&model, (const char *const *)paths, (size_t)count);
    PyEval_RestoreThread(thread);
    PyMem_Free((void *)paths);
    PyObject *handle =
        status == WW_OK ? PyCapsule_New(model, MODEL, close_model) : raise_error(status);
    if (!handle) {
        ww_model_close(model);
    }
    return handle;
}

/* Fills a named tuple directly. Holding only strings and numbers, it and its shape are hidden from
 * the garbage collector, whose passes would otherwise take longer than the load. */
static PyObject *describe_tensor(PyTypeObject *entry_type, const ww_tensor *tensor, size_t index) {
    PyObject *shape = PyTuple_New(tensor->rank);
    for (uint32_t i = 0; shape && i < tensor->rank; i++) {
        shape = put(shape, i, PyLong_FromUnsignedLongLong(tensor->shape[i]));
    }
    if (shape && tensor->rank > 0) {
        PyObject_GC_UnTrack(shape);
    }
    PyObject *fields =
        Py_BuildValue("((s#NNKni))", tensor->name.text, (Py_ssize_t)tensor->name.size,
                      PyUnicode_InternFromString(ww_dtype_name(tensor->dtype)), shape,
                      (unsigned long long)tensor->bytes, (Py_ssize_t)index, 0);
    newfunc new_tuple = (newfunc)PyType_GetSlot(&PyTuple_Type, Py_tp_new);
    PyObject *entry = fields ? new_tuple(entry_type, fields, NULL) : NULL;
    Py_XDECREF(fields);
    if (entry) {
        PyObject_GC_UnTrack(entry);
    }
    return entry;
}

static PyObject *tensors(PyObject *Py_UNUSED(module), PyObject *arguments) {
    void *model = NULL;
    PyTypeObject *entry_type = NULL;
    if (!PyArg_ParseTuple(arguments, "O&O!", to_model, &model, &PyType_Type, &entry_type)) {
        return NULL;
    }
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < ww_model_tensor_count(model); i++) {
        list = append(list, describe_tensor(entry_type, ww_model_tensor(model, i), i));
    }
    return list;
}

static PyObject *describe_metadata(const ww_shard *shard) {
    PyObject *pairs = PyList_New(0);
    for (size_t i = 0; pairs && i < shard->metadata_count; i++) {
        ww_metadata entry = shard->metadata[i];
        pairs = append(pairs, Py_BuildValue("s#s#", entry.key.text, (Py_ssize_t)entry.key.size,
                                            entry.value.text, (Py_ssize_t)entry.value.size));
    }
    return pairs;
}

static PyObject *metadata(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *model = NULL;
    PyObject *list = to_model(handle, &model) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < ww_model_shard_count(model); i++) {
        const ww_shard *shard = ww_model_shard(model, i);
        list = shard->has_metadata ? append(list, describe_metadata(shard)) : list;
    }
    return list;
}

static bool check_signals(void *thread, uint64_t done, uint64_t total) {
    /* At the end, Python is about to look for itself. */
    if (done == total) {
        return true;
    }
    PyEval_RestoreThread(thread);
    bool go_on = PyErr_CheckSignals() == 0;
    PyEval_SaveThread();
    return go_on;
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    void *context = NULL;
    void *model = NULL;
    const char *packed = NULL;
    Py_ssize_t packed_size = 0;
    unsigned long long stream = 0;
    ww_io_options options = WW_OPTIONS(ww_io_options);
    if (!PyArg_ParseTuple(arguments, "O&O&y#zKO&", to_context, &context, to_model, &model, &packed,
                          &packed_size, &options.via, &stream, to_report, &options.report)) {
        return NULL;
    }
    _Static_assert(sizeof(ww_target) == 4 * sizeof(uint64_t), "a target is packed as four words");
    options.stream = (void *)(uintptr_t)stream;
    options.progress = check_signals;
    options.progress_user = PyEval_SaveThread();
    ww_status status = ww_model_load_into(context, model, (const ww_target *)packed,
                                          (size_t)packed_size / sizeof(ww_target), &options);
    PyEval_RestoreThread(options.progress_user);
    if (PyErr_Occurred()) {
        return NULL;
    }
    return status == WW_OK ? Py_NewRef(Py_None) : raise_error(status);
}

static PyObject *new_report(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    ww_report *report = NULL;
    ww_status status = ww_report_create(&report);
    PyObject *handle =
        status == WW_OK ? PyCapsule_New(report, REPORT, destroy_report) : raise_error(status);
    if (!handle) {
        ww_report_destroy(report);
    }
    return handle;
}

static PyObject *read_report(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *report = NULL;
    if (!to_report(handle, &report)) {
        return NULL;
    }
    PyObject *paths = PyList_New(0);
    for (ww_path path = 0; paths && ww_path_name(path); path++) {
        paths = append(paths, Py_BuildValue("sK", ww_path_name(path),
                                            (unsigned long long)ww_report_bytes(report, path)));
    }
    PyObject *notes = paths ? PyList_New(0) : NULL;
    const ww_note *note = NULL;
    for (size_t i = 0; notes && (note = ww_report_note(report, i)); i++) {
        notes = append(notes, Py_BuildValue("sOs", ww_path_name(note->path),
                                            note->used ? Py_True : Py_False, note->reason));
    }
    return Py_BuildValue("NdN", paths, ww_report_seconds(report), notes);
}

static PyObject *prefer_huge_pages(PyObject *Py_UNUSED(module), PyObject *arguments) {
    unsigned long long address = 0;
    unsigned long long size = 0;
    if (!PyArg_ParseTuple(arguments, "KK", &address, &size)) {
        return NULL;
    }
    unsigned long long lead = address % (unsigned long long)getpagesize();
    madvise((void *)(uintptr_t)(address - lead), size + lead, MADV_HUGEPAGE);
    Py_RETURN_NONE;
}

static PyObject *format_size(PyObject *Py_UNUSED(module), PyObject *bytes) {
    unsigned long long size = PyLong_AsUnsignedLongLong(bytes);
    return PyErr_Occurred() ? NULL : PyUnicode_FromString(ww_size_format(size).text);
}

static PyMethodDef functions[] = {
    {"open_context", open_context, METH_VARARGS, NULL},
    {"trim", trim, METH_O, NULL},
    {"available", available, METH_O, NULL},
    {"open_model", open_model, METH_O, NULL},
    {"tensors", tensors, METH_VARARGS, NULL},
    {"metadata", metadata, METH_O, NULL},
    {"load", load, METH_VARARGS, NULL},
    {"new_report", new_report, METH_NOARGS, NULL},
    {"read_report", read_report, METH_O, NULL},
    {"prefer_huge_pages", prefer_huge_pages, METH_VARARGS, NULL},
    {"format_size", format_size, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT, .m_name = "warpway._native", .m_methods = functions};

// NOLINTNEXTLINE(bugprone-reserved-identifier,misc-use-internal-linkage)
PyMODINIT_FUNC PyInit__native(void) {
    PyObject *module = PyModule_Create(&definition);
    if (module && PyModule_AddStringConstant(module, "VERSION", ww_version()) != 0) {
        Py_CLEAR(module);
    }
    return module;
}
