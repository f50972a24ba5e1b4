/* What an RDMA adapter needs of the GPU. Call these between ww_gpu_enter and ww_gpu_leave. */
#ifndef WW_PLATFORM_GPU_RDMA_H
#define WW_PLATFORM_GPU_RDMA_H

#include "platform/gpu.h"

/* Fails unless a running kernel sees an adapter's writes in the order in which they were made. */
ww_status ww_gpu_rdma_check_order(const ww_gpu *gpu);

/* A dma-buf of whole pages of mapped GPU memory. The caller closes it. */
ww_status ww_gpu_rdma_export(int *descriptor, const ww_gpu *gpu, void *memory, uint64_t size);

/* Like ww_gpu_pin, for a page of an adapter's registers. ww_gpu_unpin undoes it. */
ww_status ww_gpu_rdma_map_registers(char **view, ww_gpu *gpu, void *page, uint64_t size);

#endif
