/* cuFile's own reads and batches, with nothing of Warpway's in the way. */
#include "platform/symbols.h"
#include "timing.h"

#include <cufile.h>
#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_THREADS 64
#define MOST_DEPTH 256

#define CUDA_FUNCTIONS(X)                                                                          \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuInit)

#define CUFILE_FUNCTIONS(X)                                                                        \
    X(cuFileBatchIODestroy)                                                                        \
    X(cuFileBatchIOGetStatus)                                                                      \
    X(cuFileBatchIOSetUp)                                                                          \
    X(cuFileBatchIOSubmit)                                                                         \
    X(cuFileBufRegister)                                                                           \
    X(cuFileDriverOpen)                                                                            \
    X(cuFileHandleDeregister)                                                                      \
    X(cuFileHandleRegister)                                                                        \
    X(cuFileRead)

static struct {
    CUDA_FUNCTIONS(WW_SYMBOL_FIELD)
    CUFILE_FUNCTIONS(WW_SYMBOL_FIELD)
} api;

static CUcontext context;
static char *memory;
static atomic_size_t next;

static struct {
    CUfileHandle_t handle;
    CUfileBatchHandle_t batches[MOST_THREADS];
    uint64_t block;
    unsigned depth;
    const uint64_t *offsets;
    size_t count;
} reader;

static const char *describe(const char *call, int code) {
    static _Thread_local char message[256];
    code = abs(code);
    snprintf(message, sizeof message, "%s: %s (%d)", call,
             IS_CUFILE_ERR(code) ? CUFILE_ERRSTR(code) : strerror(code), code);
    return message;
}

static const char *check(const char *call, CUfileError_t error) {
    return error.err == CU_FILE_SUCCESS ? NULL : describe(call, (int)error.err);
}

#define CALL(name, ...) check(#name, api.name(__VA_ARGS__))

const char *cufile_start(void) {
    setenv("CUFILE_LOGFILE_PATH", "/dev/null", 0);
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
#define BIND(name)                                                                                 \
    if (!library || !WW_SYMBOL_BIND(api, library, name)) {                                         \
        return dlerror();                                                                          \
    }
    CUDA_FUNCTIONS(BIND)
    library = dlopen("libcufile.so.0", RTLD_NOW | RTLD_LOCAL);
    CUFILE_FUNCTIONS(BIND)
#undef BIND
    if (api.cuInit(0) || api.cuDevicePrimaryCtxRetain(&context, 0) ||
        api.cuCtxPushCurrent(context)) {
        return "CUDA does not start";
    }
    return check("cuFileDriverOpen", api.cuFileDriverOpen());
}

const char *cufile_register(char *buffer, uint64_t size) {
    memory = buffer;
    return CALL(cuFileBufRegister, buffer, size, 0);
}

const char *cufile_open(int descriptor, uint64_t block, unsigned threads, unsigned depth) {
    if (threads > MOST_THREADS || depth > MOST_DEPTH) {
        return "too many threads, or too large a batch";
    }
    reader.block = block;
    reader.depth = depth;
    CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = descriptor};
    const char *error = CALL(cuFileHandleRegister, &reader.handle, &description);
    for (unsigned i = 0; i < threads && reader.depth > 0 && !error; i++) {
        error = CALL(cuFileBatchIOSetUp, &reader.batches[i], reader.depth);
    }
    return error;
}

void cufile_assign(const uint64_t *offsets, size_t count) {
    reader.offsets = offsets;
    reader.count = count;
    next = 0;
}

static const char *read_one(size_t index) {
    ssize_t got = api.cuFileRead(reader.handle, memory, reader.block, (off_t)reader.offsets[index],
                                 (off_t)(index * reader.block));
    if (got < 0) {
        return describe("cuFileRead", got == -1 ? errno : (int)got);
    }
    return (uint64_t)got == reader.block ? NULL : "cuFileRead: a short read";
}

static const char *read_batch(CUfileBatchHandle_t batch, size_t first, unsigned size) {
    CUfileIOParams_t requests[MOST_DEPTH];
    CUfileIOEvents_t events[MOST_DEPTH];
    for (unsigned i = 0; i < size; i++) {
        requests[i] =
            (CUfileIOParams_t){.mode = CUFILE_BATCH,
                               .u.batch = {memory, (off_t)reader.offsets[first + i],
                                           (off_t)((first + i) * reader.block), reader.block},
                               .fh = reader.handle,
                               .opcode = CUFILE_READ,
                               .cookie = &requests[i]};
    }
    const char *error = CALL(cuFileBatchIOSubmit, batch, size, requests, 0);
    /* If this never ends, the caller ends the process. */
    for (unsigned left = size, got = 0; left > 0 && !error; left -= got) {
        got = left;
        error = CALL(cuFileBatchIOGetStatus, batch, left, &got, events, &(struct timespec){1, 0});
        for (unsigned i = 0; i < got && !error; i++) {
            if (events[i].status != CUFILE_COMPLETE || events[i].ret != reader.block) {
                error = "an entry of the batch failed";
            }
        }
    }
    return error;
}

const char *cufile_work(unsigned thread) {
    size_t step = reader.depth ? reader.depth : 1;
    const char *error = NULL;
    api.cuCtxPushCurrent(context);
    for (size_t first = 0; !error && (first = atomic_fetch_add(&next, step)) < reader.count;) {
        size_t size = reader.count - first < step ? reader.count - first : step;
        error = reader.depth ? read_batch(reader.batches[thread], first, (unsigned)size)
                             : read_one(first);
    }
    api.cuCtxPopCurrent(&(CUcontext){NULL});
    return error;
}

void cufile_close(void) {
    for (unsigned i = 0; i < MOST_THREADS && reader.batches[i]; i++) {
        api.cuFileBatchIODestroy(reader.batches[i]);
        reader.batches[i] = NULL;
    }
    if (reader.handle) {
        api.cuFileHandleDeregister(reader.handle);
        reader.handle = NULL;
    }
}
