/* Describing a model's files, their metadata, and dtypes. */
#include "load.h"

static PyObject *from_text(ww_string string) {
    return PyUnicode_FromStringAndSize(string.text, (Py_ssize_t)string.size);
}

// NOLINTBEGIN(misc-no-recursion): the library bounds the depth of arrays
static PyObject *map_items(const ww_value_array *array, PyObject *(*describe)(ww_value)) {
    PyObject *list = PyList_New(0);
    for (size_t i = 0; list && i < array->count; i++) {
        list = append(list, describe(ww_value_array_item(array, i)));
    }
    return list;
}

static PyObject *describe_value(ww_value value) {
    switch (value.kind) {
    case WW_KIND_SIGNED:
        return PyLong_FromLongLong(value.signed_number);
    case WW_KIND_REAL:
        return PyFloat_FromDouble(value.real);
    case WW_KIND_BOOL:
        return PyBool_FromLong(value.truth);
    case WW_KIND_TEXT:
        return from_text(value.string);
    case WW_KIND_BYTES:
        return PyBytes_FromStringAndSize(value.string.text, (Py_ssize_t)value.string.size);
    case WW_KIND_ARRAY:
        return map_items(&value.array, describe_value);
    default:
        return PyLong_FromUnsignedLongLong(value.unsigned_number);
    }
}

static PyObject *describe_type(ww_value value) {
    if (value.kind != WW_KIND_ARRAY) {
        return PyUnicode_InternFromString(ww_value_type_name(value.type));
    }
    return value.array.item_type == WW_VALUE_ARRAY
               ? map_items(&value.array, describe_type)
               : PyUnicode_FromFormat("%s[]", ww_value_type_name(value.array.item_type));
}
// NOLINTEND(misc-no-recursion)

static PyObject *append_entry(PyObject *entries, ww_string key, ww_value value) {
    PyObject *entry = PyTuple_New(3);
    entry = entry ? put(entry, 0, from_text(key)) : NULL;
    entry = entry ? put(entry, 1, describe_value(value)) : NULL;
    entry = entry ? put(entry, 2, describe_type(value)) : NULL;
    return append(entries, entry);
}

static PyObject *describe_metadata(const ww_shard *shard) {
    if (!shard->has_metadata && shard->format != WW_FORMAT_GGUF) {
        Py_RETURN_NONE;
    }
    PyObject *entries = PyList_New(0);
    for (size_t i = 0; entries && i < shard->metadata_count; i++) {
        ww_value text = {WW_VALUE_STRING, WW_KIND_TEXT, .string = shard->metadata[i].value};
        entries = append_entry(entries, shard->metadata[i].key, text);
    }
    for (size_t i = 0; entries && i < shard->property_count; i++) {
        entries = append_entry(entries, shard->properties[i].key, shard->properties[i].value);
    }
    return entries;
}

static PyObject *files(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *model = NULL;
    PyObject *list = to_model(handle, &model) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < ww_model_shard_count(model); i++) {
        const ww_shard *shard = ww_model_shard(model, i);
        list = append(list, Py_BuildValue("ysKON", shard->path, ww_format_name(shard->format),
                                          (unsigned long long)shard->bytes,
                                          shard->has_checksums ? Py_True : Py_False,
                                          describe_metadata(shard)));
    }
    return list;
}

static PyObject *tensor_files(PyObject *Py_UNUSED(module), PyObject *handle) {
    void *model = NULL;
    PyObject *list = to_model(handle, &model) ? PyList_New(0) : NULL;
    for (size_t i = 0; list && i < ww_model_tensor_count(model); i++) {
        list = append(list, PyLong_FromSize_t(ww_model_tensor(model, i)->shard));
    }
    return list;
}

static PyObject *block_of(PyObject *Py_UNUSED(module), PyObject *name) {
    for (ww_dtype dtype = 0; PyUnicode_Check(name) && ww_dtype_name(dtype); dtype++) {
        if (PyUnicode_CompareWithASCIIString(name, ww_dtype_name(dtype)) == 0) {
            ww_dtype_block block = ww_dtype_block_of(dtype);
            return Py_BuildValue("II", block.elements, block.bytes);
        }
    }
    return PyErr_Format(PyExc_ValueError, "%R is not a dtype", name);
}

PyMethodDef inspect_functions[] = {
    {"files", files, METH_O, NULL},
    {"tensor_files", tensor_files, METH_O, NULL},
    {"block_of", block_of, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
