/* Teams and collectives, for warpway.Team. */
#include "heap.h"

/* What every collective that moves bytes starts with. */
typedef struct collective {
    ww_heap *heap;
    ww_team team;
    void *destination;
    void *source;
    ww_tile tile;
    void *issuer;
} collective;

#define PARSE(arguments, call, format, ...)                                                        \
    PyArg_ParseTuple(arguments, "O&iKK" TILE_FORMAT format "K", to_heap, &(call).heap,             \
                     &(call).team, &(call).destination, &(call).source,                            \
                     TILE_FIELDS((call).tile), ##__VA_ARGS__, &(call).issuer)
#define RUN(function, call, ...)                                                                   \
    none_or_error(WITHOUT_GIL(function((call).heap, (call).team, (call).destination,               \
                                       (call).source, __VA_ARGS__, (call).issuer)))

static PyObject *team_members(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ww_heap *heap = NULL;
    ww_team team = 0;
    if (!PyArg_ParseTuple(arguments, "O&i", to_heap, &heap, &team)) {
        return NULL;
    }
    PyObject *members = PyList_New(0);
    for (int rank = 0; members && rank < ww_team_size(heap, team); rank++) {
        members = append(members, PyLong_FromLong(ww_team_pe(heap, team, rank)));
    }
    return members;
}

static PyObject *team_split(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ww_heap *heap = NULL;
    ww_team parent = 0;
    int start = 0;
    int stride = 0;
    int count = 0;
    if (!PyArg_ParseTuple(arguments, "O&iiii", to_heap, &heap, &parent, &start, &stride, &count)) {
        return NULL;
    }
    ww_team team = WW_TEAM_NONE;
    ww_status status = WITHOUT_GIL(ww_team_split(&team, heap, parent, start, stride, count));
    return status == WW_OK ? PyLong_FromLong(team) : raise_error(status);
}

static PyObject *team_destroy(PyObject *Py_UNUSED(module), PyObject *arguments) {
    ww_heap *heap = NULL;
    ww_team team = 0;
    if (!PyArg_ParseTuple(arguments, "O&i", to_heap, &heap, &team)) {
        return NULL;
    }
    return none_or_error(WITHOUT_GIL(ww_team_destroy(heap, team)));
}

static PyObject *team_barrier(PyObject *Py_UNUSED(module), PyObject *arguments) {
    collective call = {0};
    if (!PyArg_ParseTuple(arguments, "O&iK", to_heap, &call.heap, &call.team, &call.issuer)) {
        return NULL;
    }
    return none_or_error(WITHOUT_GIL(ww_team_barrier(call.heap, call.team, call.issuer)));
}

static PyObject *team_broadcast(PyObject *Py_UNUSED(module), PyObject *arguments) {
    collective call = {0};
    int root = 0;
    if (!PARSE(arguments, call, "i", &root)) {
        return NULL;
    }
    return RUN(ww_team_broadcast_tile, call, call.tile, root);
}

static PyObject *team_all_gather(PyObject *Py_UNUSED(module), PyObject *arguments) {
    collective call = {0};
    uint64_t step = 0;
    if (!PARSE(arguments, call, "K", &step)) {
        return NULL;
    }
    return RUN(ww_team_all_gather_tile, call, call.tile, step);
}

static PyObject *team_all_to_all(PyObject *Py_UNUSED(module), PyObject *arguments) {
    collective call = {0};
    return PARSE(arguments, call, "") ? RUN(ww_team_all_to_all, call, call.tile.row_size) : NULL;
}

static PyObject *team_reduce(PyObject *Py_UNUSED(module), PyObject *arguments) {
    collective call = {0};
    ww_dtype dtype = 0;
    ww_reduce_op op = 0;
    int root = 0;
    if (!PARSE(arguments, call, "O&ii", to_dtype, &dtype, &op, &root)) {
        return NULL;
    }
    return RUN(ww_team_reduce_tile, call, call.tile, dtype, op, root);
}

static PyObject *team_reduce_scatter(PyObject *Py_UNUSED(module), PyObject *arguments) {
    collective call = {0};
    ww_dtype dtype = 0;
    ww_reduce_op op = 0;
    if (!PARSE(arguments, call, "O&i", to_dtype, &dtype, &op)) {
        return NULL;
    }
    return RUN(ww_team_reduce_scatter, call, call.tile.row_size * 8 / ww_dtype_bits(dtype), dtype,
               op);
}

PyMethodDef team_functions[] = {
    {"team_members", team_members, METH_VARARGS, NULL},
    {"team_split", team_split, METH_VARARGS, NULL},
    {"team_destroy", team_destroy, METH_VARARGS, NULL},
    {"team_barrier", team_barrier, METH_VARARGS, NULL},
    {"team_broadcast", team_broadcast, METH_VARARGS, NULL},
    {"team_all_gather", team_all_gather, METH_VARARGS, NULL},
    {"team_all_to_all", team_all_to_all, METH_VARARGS, NULL},
    {"team_reduce", team_reduce, METH_VARARGS, NULL},
    {"team_reduce_scatter", team_reduce_scatter, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
