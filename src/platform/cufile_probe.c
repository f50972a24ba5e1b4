/* Asks cuFile's own counters whether it uses DMA. */
#include "base/numbers.h"
#include "platform/cufile_symbols.h"

#include <inttypes.h>
#include <string.h>

pthread_rwlock_t ww_cufile_quiet = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;

typedef struct counts {
    uint64_t dma;
    uint64_t posix;
} counts;

/* The fields before the per-GPU records grew between 1.15 and 1.20 under one soname. So the buffer
 * has room to spare, and the record is found by the UUID that starts it. A GPU that has no record
 * yet has counted nothing. */
static counts read_counters(const ww_gpu *gpu, bool write) {
    static CUfileStatsLevel3_t all[8];
    CUfilePerGpuStats_t ours = {0};
    memset(all, 0, sizeof all);
    if (ww_cufile.cuFileGetStatsL3(all).err == CU_FILE_SUCCESS) {
        const void *record =
            memmem(all, sizeof all - sizeof ours, ww_gpu_about(gpu)->uuid, sizeof ours.uuid);
        if (record) {
            memcpy(&ours, record, sizeof ours);
        }
    }
    return write ? (counts){ours.n_nvfs_writes + ours.n_p2p_writes, ours.n_posix_writes}
                 : (counts){ours.n_nvfs_reads + ours.n_p2p_reads, ours.n_posix_reads};
}

static ww_status probe(ww_cufile_handle *handle, const ww_gpu *gpu, size_t size, bool write) {
    /* Kept, like cuFile's own buffers, since freeing would wait for every running kernel. */
    static void *buffers[64];
    size_t ordinal = (size_t)ww_gpu_about(gpu)->ordinal % WW_COUNT(buffers);
    if (!buffers[ordinal]) {
        WW_TRY(ww_gpu_alloc(&buffers[ordinal], WW_MIB));
    }
    /* Counting has caused crashes at exit, so it is on for the probe only. The level turns it off
     * again, since cuFileStatsStop can crash. */
    int level = 0;
    ww_cufile.cuFileGetStatsLevel(&level);
    ww_cufile.cuFileSetStatsLevel(3);
    ww_cufile.cuFileStatsStart();
    counts before = read_counters(gpu, write);
    ssize_t moved = write ? ww_cufile.cuFileWrite(handle, buffers[ordinal], size, 0, 0)
                          : ww_cufile.cuFileRead(handle, buffers[ordinal], size, 0, 0);
    counts after = read_counters(gpu, write);
    ww_cufile.cuFileSetStatsLevel(level);

    const char *what = write ? "write" : "read";
    if (moved <= 0) {
        return ww_fail(WW_ERR_UNAVAILABLE, "a probe %s through cuFile moved nothing", what);
    }
    if (after.dma == before.dma || after.posix > before.posix) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "cuFile bounces through the host (a probe counted %" PRIu64
                       " DMA and %" PRIu64 " POSIX %ss); DMA needs nvidia-fs or PCI P2PDMA",
                       after.dma - before.dma, after.posix - before.posix, what);
    }
    return WW_OK;
}

ww_status ww_cufile_prove_dma(ww_cufile_handle *handle, ww_gpu *gpu, size_t size, bool write) {
    if (!ww_cufile.recent) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "this cuFile has no counters that could show DMA; they need 1.15 or newer");
    }
    /* 1 MiB is large enough that no file system's threshold for small requests applies. */
    size = ww_max(ww_round_down(ww_min(size, WW_MIB), WW_CUFILE_BLOCK), WW_CUFILE_BLOCK);
    pthread_rwlock_wrlock(&ww_cufile_quiet);
    ww_status status = probe(handle, gpu, size, write);
    pthread_rwlock_unlock(&ww_cufile_quiet);
    return status;
}
