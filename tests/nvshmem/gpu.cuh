/* What gpu.cu and gpu_other.cu share. */
#ifndef TESTS_NVSHMEM_GPU_CUH
#define TESTS_NVSHMEM_GPU_CUH

#include "expect.h"

#include <warpway/nvshmem.h>

constexpr int BULK = 1 << 16; /* ints, enough for TMA */

/* Symmetric. */
struct arena {
    alignas(16) int source[BULK];
    int landed[BULK];
    int fetched[BULK];
    uint64_t arrivals;
    uint64_t from_stream;
    int flags[4];
    int tickets;
    float swapped;
    __half halves[2];
    __nv_bfloat16 brains[2];
    int line; /* of a claim that failed in a kernel */
};

#define KERNEL_EXPECT(claim) ((claim) ? 0 : atomicCAS(&a->line, 0, __LINE__))

void launch_words(arena *a, cudaStream_t stream);
void launch_mistake(arena *a, const char *which, cudaStream_t stream);

#endif
