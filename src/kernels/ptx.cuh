/* The inline PTX of the attention kernels. */
#pragma once

#include <stdint.h>

#define WW_DEVICE static __device__ __forceinline__
#define WW_ALL_LANES 0xFFFFFFFFU

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define WW_IS_SM90_UP 1
#else
#define WW_IS_SM90_UP 0
#endif

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#define WW_HAS_ATTENTION 0
#else
#define WW_HAS_ATTENTION 1
#endif

/* For a kernel that may have started early: returns once the one before it has finished. */
WW_DEVICE void await_previous_kernel() {
#if WW_IS_SM90_UP
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

WW_DEVICE void admit_next_kernel() {
#if WW_IS_SM90_UP
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

WW_DEVICE void sync_cluster() {
#if WW_IS_SM90_UP
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#else
    __syncthreads();
#endif
}

/* The same shared memory, in another block of the cluster. */
template <typename T> WW_DEVICE const T *in_block(const T *shared, [[maybe_unused]] uint32_t rank) {
#if WW_IS_SM90_UP
    asm("mapa.u64 %0, %0, %1;" : "+l"(shared) : "r"(rank));
#endif
    return shared;
}

WW_DEVICE float power_of_two(float exponent) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(exponent));
    return exponent;
}

#if WW_HAS_ATTENTION

/* For bytes that are read once, so that they do not push page tables out of the cache. */
WW_DEVICE uint64_t streaming_policy() {
    uint64_t policy = 0;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    return policy;
}

/* Starts to copy 16 bytes to shared memory; or to zero them, with no read. */
WW_DEVICE void start_copy(uint32_t shared, const void *global, bool wanted, uint64_t policy) {
    asm volatile(
        "cp.async.cg.shared.global.L2::cache_hint.L2::128B [%0], [%1], 16, %2, %3;" ::"r"(shared),
        "l"(global), "r"(wanted ? 16 : 0), "l"(policy)
        : "memory");
}

WW_DEVICE void prefetch_to_l2([[maybe_unused]] const void *global, [[maybe_unused]] uint32_t size) {
#if WW_IS_SM90_UP
    asm volatile("cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, %2;" ::"l"(global),
                 "r"(size), "l"(streaming_policy()));
#endif
}

WW_DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int left> WW_DEVICE void await_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(left) : "memory");
}

/* Four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one row. */
template <bool transposed> WW_DEVICE uint4 load_matrices(uint32_t shared) {
    uint4 words;
    if constexpr (transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(shared)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                     : "r"(shared)
                     : "memory");
    }
    return words;
}

/* sum (16 x 8) += a (16 x 16) times b (16 x 8). Lane 4g + t holds rows g and g + 8 of `sum` and of
 * `a`, and column g of `b`; of those, the elements 2t and 2t + 1, then the same plus 8. */
template <bool bf16> WW_DEVICE void multiply_add(float (&sum)[4], const uint4 &a, uint2 b) {
#define WW_MMA(type)                                                                               \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                             \
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                          \
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])                                   \
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y))
    if constexpr (bf16) {
        WW_MMA("bf16");
    } else {
        WW_MMA("f16");
    }
#undef WW_MMA
}

#endif
