/* One CUDA block made of host threads, with what cft.cuh needs of CUDA and of machine.cuh. */
#ifndef FAKE_BLOCK_H
#define FAKE_BLOCK_H

#include <warpway/detail/layout.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <pthread.h>
#include <thread>
#include <vector>

#define REQUIRE(condition)                                                                         \
    ((condition)                                                                                   \
         ? (void)0                                                                                 \
         : (fprintf(stderr, "%s:%d: not true: %s\n", __FILE__, __LINE__, #condition), abort()))

/* Three whole warps and a part of one: more threads than there are slots. */
#define FAKE_THREADS 104u
#define FAKE_WARPS 4u
#define FAKE_STAGES 4096u
#define FAKE_STAGES_AT 16384u

struct alignas(16) uint4 {
    uint32_t x, y, z, w;
};

struct wwi_staging {
    char *start;
    uint32_t size;
};

alignas(128) inline char fake_shared[65536];
inline thread_local unsigned fake_thread;
inline pthread_barrier_t fake_groups[FAKE_WARPS + 1]; /* the last is the block */
inline bool fake_votes[FAKE_THREADS];

inline unsigned wwi_thread_in_block() {
    return fake_thread;
}

inline unsigned wwi_rank(ww_scope scope) {
    return scope == WW_THREAD ? 0 : scope == WW_WARP ? fake_thread % 32 : fake_thread;
}

inline unsigned wwi_width(ww_scope scope) {
    unsigned warp = (unsigned)wwi_least(32, FAKE_THREADS - fake_thread / 32 * 32);
    return scope == WW_THREAD ? 1 : scope == WW_WARP ? warp : FAKE_THREADS;
}

inline void wwi_converge(ww_scope scope) {
    if (scope != WW_THREAD) {
        pthread_barrier_wait(&fake_groups[scope == WW_WARP ? fake_thread / 32 : FAKE_WARPS]);
    }
}

inline bool wwi_any(ww_scope scope, bool vote) {
    fake_votes[fake_thread] = vote;
    wwi_converge(scope);
    bool any = memchr(&fake_votes[fake_thread - wwi_rank(scope)], true, wwi_width(scope));
    wwi_converge(scope);
    return any;
}

inline uint64_t wwi_clock_ns() {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

inline uint32_t wwi_shared_address(const void *pointer) {
    return (uint32_t)((const char *)pointer - fake_shared);
}

#define WWI_ROLLED
#define WWI_OUTLINED inline
#define WWI_POLLS_PER_LOOK 32

/* fault.h reads no word of fewer than eight bytes but a flag. */
inline uint64_t wwi_acquire(const void *word, unsigned size) {
    return size == 8 ? __atomic_load_n((const uint64_t *)word, __ATOMIC_ACQUIRE)
                     : __atomic_load_n((const uint8_t *)word, __ATOMIC_ACQUIRE);
}

inline uint64_t wwi_load(const void *word, unsigned size) {
    return wwi_acquire(word, size);
}

inline void wwi_store(void *word, unsigned, uint64_t value) {
    __atomic_store_n((uint64_t *)word, value, __ATOMIC_RELEASE);
}

inline void wwi_order(bool) {
}

inline void wwi_rest(uint64_t) {
    std::this_thread::yield();
}

inline wwi_staging wwi_staging_of(const ww_pe *, ww_scope scope) {
    uint32_t size = scope == WW_WARP ? FAKE_STAGES / FAKE_WARPS : FAKE_STAGES;
    return {fake_shared + FAKE_STAGES_AT + (scope == WW_WARP ? fake_thread / 32 * size : 0), size};
}

/* NOLINTBEGIN(bugprone-reserved-identifier): these are CUDA's names. */
inline bool __isShared(const void *pointer) {
    return (uintptr_t)pointer - (uintptr_t)fake_shared < sizeof fake_shared;
}

inline void __syncwarp() {
    wwi_converge(WW_WARP);
}

/* The atomics below order memory themselves, as ThreadSanitizer knows no fences. */
inline void __threadfence_block() {
}
/* NOLINTEND(bugprone-reserved-identifier) */

inline uint32_t atomicCAS_block(uint32_t *word, uint32_t expected, uint32_t value) {
    __atomic_compare_exchange_n(word, &expected, value, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
    return expected;
}

inline uint32_t atomicExch_block(uint32_t *word, uint32_t value) {
    return __atomic_exchange_n(word, value, __ATOMIC_RELEASE);
}

template <typename Kernel> void fake_launch(Kernel kernel) {
    for (unsigned i = 0; i <= FAKE_WARPS; i++) {
        unsigned width = i == FAKE_WARPS ? FAKE_THREADS : wwi_least(32, FAKE_THREADS - i * 32);
        pthread_barrier_init(&fake_groups[i], nullptr, width);
    }
    std::vector<std::thread> threads;
    for (unsigned i = 0; i < FAKE_THREADS; i++) {
        threads.emplace_back([=] {
            fake_thread = i;
            kernel();
        });
    }
    for (std::thread &thread : threads) {
        thread.join();
    }
    for (pthread_barrier_t &group : fake_groups) {
        pthread_barrier_destroy(&group);
    }
}

#endif
