/* Stands in for gpu_rdma.c in a build without nvcc, where no GPU ever opens. */
#include "platform/gpu_rdma.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

ww_status ww_gpu_rdma_check_order(const ww_gpu *gpu) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_gpu_rdma_export(int *descriptor, const ww_gpu *gpu, void *memory, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_gpu_rdma_map_registers(char **view, ww_gpu *gpu, void *page, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
