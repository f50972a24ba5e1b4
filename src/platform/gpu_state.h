/* What gpu.c and gpu_work.c share. */
#ifndef WW_PLATFORM_GPU_STATE_H
#define WW_PLATFORM_GPU_STATE_H

#include "platform/cuda_driver.h"
#include "platform/gpu.h"

#include <pthread.h>
#include <stdatomic.h>

#define WW_LARGEST_BATCH 8

/* Posted copies that have not been handed to the driver yet. Each batch has a ticket. */
typedef struct ww_outbox {
    pthread_mutex_t lock;
    uint64_t ticket; /* of the batch that is being gathered */
    size_t count;
    CUdeviceptr destinations[WW_LARGEST_BATCH];
    CUdeviceptr sources[WW_LARGEST_BATCH];
    size_t sizes[WW_LARGEST_BATCH];
    /* By ticket. Waiting on one that has been recorded again only waits a little longer. */
    ww_gpu_event *sent[64];
} ww_outbox;

struct ww_gpu {
    ww_gpu_info info;
    CUdevice device;
    CUcontext context;
    CUstream queues[2];
    CUmodule module;
    CUfunction scatter;
    ww_outbox outbox;
    double timeout;
    atomic_bool kept;
    atomic_bool stuck;
    atomic_int fault; /* the CUresult that made it stuck, or 0 for a timeout */
};

#endif
