/* What mlx5's queues need of the GPU, or of the host, beyond the other primitives. */
#ifndef WARPWAY_DETAIL_MLX5_MACHINE_H
#define WARPWAY_DETAIL_MLX5_MACHINE_H

#include <warpway/detail/layout.h>

#ifdef __CUDACC__

/* The same for all of a warp's life, so that its requests to a peer stay in order. */
WWI_FN unsigned wwi_mlx5_issuer(void) {
    return blockIdx.x + blockIdx.y + blockIdx.z + (wwi_thread_in_block() / 32);
}

WWI_FN unsigned wwi_mlx5_lowest_bit(uint64_t bits) {
    return (unsigned)__ffsll((long long)bits) - 1;
}

WWI_FN void wwi_mlx5_raise(uint64_t *word, uint64_t value) {
    asm volatile("red.relaxed.sys.global.max.u64 [%0], %1;" ::"l"(word), "l"(value) : "memory");
}

/* After all earlier stores. An mmio store is neither merged with another nor repeated. */
WWI_FN void wwi_mlx5_ring(uint64_t *doorbell, uint64_t value) {
    wwi_order(false);
#if WWI_SM >= 70 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1202
    asm volatile("st.mmio.relaxed.sys.global.u64 [%0], %1;" ::"l"(doorbell), "l"(value) : "memory");
#else
    wwi_store(doorbell, 8, value);
#endif
}

/* Puts earlier accesses before later ones, as the adapter sees them. */
WWI_FN void wwi_mlx5_order(void) {
    wwi_order(false);
}

#else

#include <pthread.h>

WWI_FN unsigned wwi_mlx5_issuer(void) {
    return (unsigned)(((uint64_t)pthread_self() * UINT64_C(0x9E3779B97F4A7C15)) >> 40);
}

WWI_FN unsigned wwi_mlx5_lowest_bit(uint64_t bits) {
    return (unsigned)__builtin_ctzll(bits);
}

// NOLINTBEGIN(readability-non-const-parameter)
WWI_FN void wwi_mlx5_raise(uint64_t *word, uint64_t value) {
    uint64_t seen = __atomic_load_n(word, __ATOMIC_RELAXED);
    while (seen < value && !__atomic_compare_exchange_n(word, &seen, value, true, __ATOMIC_RELEASE,
                                                        __ATOMIC_RELAXED)) {
    }
}

/* C's fences order what other processors see. These reach devices and write-combining pages too. */
WWI_FN void wwi_mlx5_order(void) {
#if defined(__x86_64__)
    __asm__ volatile("sfence" ::: "memory");
#elif defined(__aarch64__)
    __asm__ volatile("dsb sy" ::: "memory");
#else
    __sync_synchronize();
#endif
}

/* The second fence sends the store on its way before another can merge with it. */
WWI_FN void wwi_mlx5_ring(uint64_t *doorbell, uint64_t value) {
    wwi_mlx5_order();
    __atomic_store_n(doorbell, value, __ATOMIC_RELEASE);
    wwi_mlx5_order();
}
// NOLINTEND(readability-non-const-parameter)

#endif

#endif
