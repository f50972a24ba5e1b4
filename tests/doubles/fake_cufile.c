/* A libcufile for the fake libcuda. Its counters show DMA or POSIX reads as the test wishes. */
#include "fake_cuda.h"

#include <cufile.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static const CUfileError_t success = {CU_FILE_SUCCESS, CUDA_SUCCESS};
static atomic_int stats_level;
static _Atomic(uint64_t) dma_reads;
static _Atomic(uint64_t) posix_reads;

CUfileError_t cuFileDriverOpen(void) {
    if (!getenv("CUFILE_LOGFILE_PATH")) {
        close(creat("cufile.log", 0644));
    }
    return success;
}

/* The handle is a second descriptor, without O_DIRECT, since cuFile takes any alignment. */
CUfileError_t cuFileHandleRegister(CUfileHandle_t *fh, CUfileDescr_t *descr) {
    if (fcntl(descr->handle.fd, F_GETFL) & O_NONBLOCK) {
        return (CUfileError_t){CU_FILE_INVALID_FILE_OPEN_FLAG, CUDA_SUCCESS};
    }
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", descr->handle.fd);
    *fh = (CUfileHandle_t)(intptr_t)open(path, O_RDONLY | O_CLOEXEC);
    fake_cuda.live++;
    return success;
}

void cuFileHandleDeregister(CUfileHandle_t fh) {
    close((int)(intptr_t)fh);
    fake_cuda.live--;
}

CUfileError_t cuFileBufRegister(const void *bufPtr_base, size_t length, int flags) {
    fake_cuda.live++;
    return success;
}
CUfileError_t cuFileBufDeregister(const void *bufPtr_base) {
    fake_cuda.live--;
    return success;
}

ssize_t cuFileRead(CUfileHandle_t fh, void *bufPtr_base, size_t size, off_t file_offset,
                   off_t bufPtr_offset) {
    if (stats_level == 3) {
        (*(fake_cuda.dma ? &dma_reads : &posix_reads))++;
    }
    return pread((int)(intptr_t)fh, fake_cuda_reach((uintptr_t)bufPtr_base) + bufPtr_offset, size,
                 file_offset);
}

CUfileError_t cuFileSetStatsLevel(int level) {
    stats_level = level;
    return success;
}
CUfileError_t cuFileGetStatsLevel(int *level) {
    *level = stats_level;
    return success;
}
CUfileError_t cuFileStatsStart(void) {
    return success;
}

/* Laid out as by cuFile 1.20, whose records lie further on than this header says. */
CUfileError_t cuFileGetStatsL3(CUfileStatsLevel3_t *stats) {
    CUfilePerGpuStats_t record = {.n_nvfs_reads = dma_reads, .n_posix_reads = posix_reads};
    memcpy(record.uuid, FAKE_GPU_UUID, sizeof record.uuid);
    memcpy((char *)stats->per_gpu_stats + 112, &record, sizeof record);
    return success;
}

// NOLINTEND(misc-unused-parameters)
