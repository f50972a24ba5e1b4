/* Launching a kernel whose blocks wait for other PEs, and so must all be on the GPU at once. */
#ifndef WARPWAY_NVSHMEM_LAUNCH_CUH
#define WARPWAY_NVSHMEM_LAUNCH_CUH

#include <warpway/nvshmem/state.h>

static inline void wwi_shmem_check_launch(cudaError_t error) {
    if (error != cudaSuccess) {
        ww_nvshmem_heap(); /* an earlier kernel's trap has a better explanation */
        char complaint[256];
        snprintf(complaint, sizeof complaint, "nvshmemx_collective_launch: %s",
                 cudaGetErrorString(error));
        wwi_shmem_require(false, complaint);
    }
}

/* For one PE on the GPU. PEs that share it must share these blocks too. */
static inline int nvshmemx_collective_launch_query_gridsize(const void *kernel, dim3 block, void **,
                                                            size_t smem_size, int *blocks) {
    int device = 0;
    int sms = 0;
    int per_sm = 0;
    wwi_shmem_check_launch(cudaGetDevice(&device));
    wwi_shmem_check_launch(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, device));
    wwi_shmem_check_launch(cudaOccupancyMaxActiveBlocksPerMultiprocessor(
        &per_sm, kernel, (int)(block.x * block.y * block.z), smem_size));
    *blocks = per_sm * sms;
    return 0;
}

/* An empty grid asks for the largest that fits. */
static inline int nvshmemx_collective_launch(const void *kernel, dim3 grid, dim3 block,
                                             void **arguments, size_t smem_size,
                                             cudaStream_t stream) {
    ww_nvshmem_heap();
    if (grid.x == 0 || grid.y == 0 || grid.z == 0) {
        int blocks = 0;
        nvshmemx_collective_launch_query_gridsize(kernel, block, arguments, smem_size, &blocks);
        grid = dim3(blocks);
    }
    wwi_shmem_check_launch(
        cudaLaunchCooperativeKernel(kernel, grid, block, arguments, smem_size, stream));
    return 0;
}

#endif
