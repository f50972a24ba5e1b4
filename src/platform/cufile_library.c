#include "platform/cufile_library.h"

#include "platform/symbols.h"

#include <cufile.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <string.h>

#define REQUIRED_FUNCTIONS(X)                                                                      \
    X(cuFileBufDeregister)                                                                         \
    X(cuFileBufRegister)                                                                           \
    X(cuFileDriverOpen)                                                                            \
    X(cuFileHandleDeregister)                                                                      \
    X(cuFileHandleRegister)                                                                        \
    X(cuFileRead)

/* From cuFile 1.15 on. */
#define COUNTER_FUNCTIONS(X)                                                                       \
    X(cuFileGetStatsL3)                                                                            \
    X(cuFileGetStatsLevel)                                                                         \
    X(cuFileSetStatsLevel)                                                                         \
    X(cuFileStatsStart)

static struct {
    REQUIRED_FUNCTIONS(WW_SYMBOL_FIELD)
    COUNTER_FUNCTIONS(WW_SYMBOL_FIELD)
} cufile;

static bool has_counters = true;
static pthread_once_t once = PTHREAD_ONCE_INIT;
static ww_error outcome;

/* Reads share it and a probe owns it, so that the counters move for the probe alone. */
static pthread_rwlock_t quiet = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

const char *ww_cufile_describe(int code) {
    return IS_CUFILE_ERR(code) ? CUFILE_ERRSTR(code) : strerror(code);
}

/* The driver stays open until the process ends: others in it may be using cuFile too. */
static ww_status bind_and_start(void) {
    /* Nothing else keeps cuFile from writing cufile.log into the working directory. */
    setenv("CUFILE_LOGFILE_PATH", "/dev/null", 0);
    void *library = dlopen("libcufile.so.0", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return ww_fail(WW_ERR_UNAVAILABLE, "libcufile was not found (%s)", dlerror());
    }
#define BIND(name)                                                                                 \
    if (!WW_SYMBOL_BIND(cufile, library, name)) {                                                  \
        return ww_fail(WW_ERR_UNAVAILABLE, "libcufile lacks " #name "; update it");                \
    }
    REQUIRED_FUNCTIONS(BIND)
#undef BIND
#define BIND(name) has_counters &= WW_SYMBOL_BIND(cufile, library, name) != NULL;
    COUNTER_FUNCTIONS(BIND)
#undef BIND
    int code = (int)cufile.cuFileDriverOpen().err;
    if (code != CU_FILE_SUCCESS && code != CU_FILE_DRIVER_ALREADY_OPEN) {
        return ww_fail_native(WW_ERR_UNAVAILABLE, code, "cuFile does not start: %s (%d)",
                              ww_cufile_describe(code), code);
    }
    return WW_OK;
}

static void load_once(void) {
    if (bind_and_start() != WW_OK) {
        outcome = *ww_error_last();
    }
}

ww_status ww_cufile_open(ww_cufile_handle **handle, int descriptor) {
    pthread_once(&once, load_once);
    if (outcome.status != WW_OK) {
        *ww_error_last() = outcome;
        return outcome.status;
    }
    CUfileDescr_t description = {.type = CU_FILE_HANDLE_TYPE_OPAQUE_FD, .handle.fd = descriptor};
    CUfileHandle_t registered = NULL;
    int code = (int)cufile.cuFileHandleRegister(&registered, &description).err;
    if (code != CU_FILE_SUCCESS) {
        return ww_fail_native(WW_ERR_UNAVAILABLE, code,
                              "cuFile refuses the file: %s (%d); it needs a file system that it "
                              "supports and, in a container, /run/udev mounted",
                              ww_cufile_describe(code), code);
    }
    *handle = registered;
    return WW_OK;
}

void ww_cufile_close(ww_cufile_handle *handle) {
    cufile.cuFileHandleDeregister(handle);
}

/* The fields before the per-GPU records grew between 1.15 and 1.20 under one soname. So the buffer
 * has room to spare, and the record is found by the UUID that starts it. A GPU that has no record
 * yet has counted nothing. */
static CUfilePerGpuStats_t read_counters(const ww_gpu *gpu) {
    static CUfileStatsLevel3_t all[8];
    CUfilePerGpuStats_t counters = {0};
    memset(all, 0, sizeof all);
    if (cufile.cuFileGetStatsL3(all).err == CU_FILE_SUCCESS) {
        const void *record = memmem(all, sizeof all - sizeof counters, ww_gpu_about(gpu)->uuid,
                                    sizeof counters.uuid);
        if (record) {
            memcpy(&counters, record, sizeof counters);
        }
    }
    return counters;
}

static ww_status probe(ww_cufile_handle *handle, const ww_gpu *gpu, void *buffer, size_t size) {
    /* Counting has caused crashes at exit, so it is on for the probe only. The level turns it off
     * again, since cuFileStatsStop can crash. */
    int level = 0;
    cufile.cuFileGetStatsLevel(&level);
    cufile.cuFileSetStatsLevel(3);
    cufile.cuFileStatsStart();
    CUfilePerGpuStats_t before = read_counters(gpu);
    ssize_t got = cufile.cuFileRead(handle, buffer, size, 0, 0);
    CUfilePerGpuStats_t after = read_counters(gpu);
    cufile.cuFileSetStatsLevel(level);

    uint64_t dma =
        after.n_nvfs_reads - before.n_nvfs_reads + after.n_p2p_reads - before.n_p2p_reads;
    uint64_t posix = after.n_posix_reads - before.n_posix_reads;
    if (got <= 0) {
        return ww_fail(WW_ERR_UNAVAILABLE, "a probe read through cuFile failed");
    }
    if (dma == 0 || posix > 0) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "cuFile bounces through the host (a probe counted %" PRIu64
                       " DMA and %" PRIu64 " POSIX reads); DMA needs nvidia-fs or PCI P2PDMA",
                       dma, posix);
    }
    return WW_OK;
}

ww_status ww_cufile_prove_dma(ww_cufile_handle *handle, ww_gpu *gpu, size_t size) {
    if (!has_counters) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "this cuFile has no counters that could show DMA; they need 1.15 or newer");
    }
    void *buffer = NULL;
    WW_TRY(ww_gpu_alloc(&buffer, size));
    pthread_rwlock_wrlock(&quiet);
    ww_status status = probe(handle, gpu, buffer, size);
    pthread_rwlock_unlock(&quiet);
    ww_gpu_free(gpu, buffer);
    return status;
}

ssize_t ww_cufile_read(ww_cufile_handle *handle, void *base, uint64_t base_offset, size_t size,
                       uint64_t file_offset) {
    pthread_rwlock_rdlock(&quiet);
    errno = 0;
    ssize_t got = cufile.cuFileRead(handle, base, size, (off_t)file_offset, (off_t)base_offset);
    if (got == -1) {
        got = errno ? -errno : -EIO;
    }
    pthread_rwlock_unlock(&quiet);
    return got;
}

bool ww_cufile_register(void *buffer, uint64_t size) {
    return cufile.cuFileBufRegister(buffer, size, 0).err == CU_FILE_SUCCESS;
}

void ww_cufile_unregister(void *buffer) {
    cufile.cuFileBufDeregister(buffer);
}
