/* What NVSHMEM's operations do in a kernel. Each has a twin in host.h. */
#ifndef WARPWAY_NVSHMEM_KERNEL_CUH
#define WARPWAY_NVSHMEM_KERNEL_CUH

#include <type_traits>
#include <warpway/device.cuh>
#include <warpway/nvshmem/state.h>

#define WWI_SHMEM_DEVICE static __device__ __forceinline__
#define WWI_SHMEM_SCOPED template <ww_scope scope> WWI_SHMEM_DEVICE

/* One for each translation unit, so that -rdc is not needed. */
static __constant__ ww_pe wwi_shmem_pe;

static inline void wwi_shmem_publish(const ww_pe *pe) {
    cudaError_t error = cudaMemcpyToSymbol(wwi_shmem_pe, pe, sizeof *pe);
    if (error == cudaSuccess) {
        error = cudaStreamSynchronize(cudaStreamLegacy); /* the copy may only have been staged */
    }
    char complaint[256];
    snprintf(complaint, sizeof complaint, "the heap cannot be made known to kernels: %s",
             cudaGetErrorString(error));
    wwi_shmem_require(error == cudaSuccess, complaint);
}

/* Early, in case one of the program's own constructors starts the job. */
__attribute__((constructor(200))) static void wwi_shmem_enrol() {
    static wwi_shmem_unit unit;
    unit = {wwi_shmem_publish, wwi_shmem.units};
    wwi_shmem.units = &unit;
}

/* The fault has been recorded in host memory. The fence gets it there before the trap. */
WWI_SHMEM_DEVICE void wwi_kernel_check(ww_status status) {
    if (__builtin_expect(status != WW_OK, 0)) {
        __threadfence_system();
        __trap();
    }
}

/* Donated shared memory. NVSHMEM's calls take no handle, so a block notes it in static shared
 * memory. That starts as whatever the last block left, so it counts only with this block's key. */

struct wwi_shmem_donation {
    uint64_t key;
    char *smem;
    uint32_t size;
};

/* Not static: with -rdc, all translation units then share the record. */
inline __device__ wwi_shmem_donation &wwi_shmem_block_donation() {
    __shared__ wwi_shmem_donation donation;
    return donation;
}

WWI_SHMEM_DEVICE uint64_t wwi_shmem_block_key() {
    uint64_t grid = 0;
    asm("mov.u64 %0, %%gridid;" : "=l"(grid));
    uint64_t block = (uint64_t)blockIdx.z << 48 | (uint64_t)blockIdx.y << 32 | blockIdx.x;
    /* The constants keep keys unlike a program's data, and apart from one grid to the next. */
    return (grid * 0x9E3779B97F4A7C15 ^ block ^ 0xC2B2AE3D27D4EB4F) | 1ULL << 63;
}

/* The ww_pe for device.cuh's functions, with the block's donation if it has made one. */
WWI_SHMEM_DEVICE ww_pe ww_nvshmem_pe() {
    const wwi_shmem_donation &donation = wwi_shmem_block_donation();
    ww_pe pe = wwi_shmem_pe;
    if (donation.key == wwi_shmem_block_key()) {
        pe.smem = donation.smem;
        pe.smem_size = donation.size;
    }
    return pe;
}

/* Only the cft path moves single words through shared memory. Elsewhere they skip the look-up. */
#ifdef WARPWAY_CFT
#define WWI_SHMEM_WORD_PE ww_nvshmem_pe()
#else
#define WWI_SHMEM_WORD_PE wwi_shmem_pe
#endif

WWI_SHMEM_DEVICE void wwi_shmem_record(uint64_t key, const ww_pe &pe) {
    __syncthreads();
    if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
        wwi_shmem_block_donation() = {key, pe.smem, pe.smem_size};
    }
    __syncthreads();
}

WWI_SHMEM_ANYWHERE int nvshmemx_ask_smem(nvshmemx_smem_amount_t amount) {
    return (int)ww_smem_ask(amount == NVSHMEMX_SMEM_MINIMUM         ? WW_SMEM_MINIMUM
                            : amount == NVSHMEMX_SMEM_BARRIERS_ONLY ? WW_SMEM_IN_PLACE
                                                                    : WW_SMEM_RECOMMENDED);
}

WWI_SHMEM_DEVICE void nvshmemx_give_smem(void *smem, size_t size) {
    if (smem && size) {
        ww_pe pe = wwi_shmem_pe;
        wwi_kernel_check(ww_smem_give(pe, smem, (uint32_t)size));
        wwi_shmem_record(wwi_shmem_block_key(), pe);
    }
}

WWI_SHMEM_DEVICE void nvshmemx_release_smem() {
    ww_pe pe = ww_nvshmem_pe();
    if (pe.smem) {
        wwi_kernel_check(ww_smem_release(pe));
    }
    wwi_shmem_record(0, pe);
}

/* Queries. */

WWI_SHMEM_DEVICE int wwi_kernel_n_pes() {
    if (wwi_shmem_pe.count == 0) { /* there is no heap yet */
        __trap();
    }
    return wwi_shmem_pe.count;
}

WWI_SHMEM_DEVICE int wwi_kernel_my_pe() {
    wwi_kernel_n_pes();
    return wwi_shmem_pe.number;
}

WWI_SHMEM_DEVICE int wwi_kernel_team_size(nvshmem_team_t team) {
    return ww_team_size(wwi_shmem_pe, ww_nvshmem_team(team));
}

WWI_SHMEM_DEVICE int wwi_kernel_team_rank(nvshmem_team_t team) {
    return ww_team_rank(wwi_shmem_pe, ww_nvshmem_team(team), wwi_shmem_pe.number);
}

WWI_SHMEM_DEVICE int wwi_kernel_translate(nvshmem_team_t from, int rank, nvshmem_team_t to) {
    int pe = ww_team_pe(wwi_shmem_pe, ww_nvshmem_team(from), rank);
    return ww_team_rank(wwi_shmem_pe, ww_nvshmem_team(to), pe);
}

WWI_SHMEM_DEVICE void *wwi_kernel_pointer(const void *symmetric, int pe) {
    return (void *)ww_pointer(wwi_shmem_pe, (const char *)symmetric, pe);
}

WWI_SHMEM_DEVICE void wwi_kernel_exit(int) {
    __trap();
}

WWI_SHMEM_DEVICE ww_address wwi_kernel_at(const void *symmetric, int pe) {
    return ww_at(wwi_shmem_pe, symmetric, pe);
}

/* Puts and gets. The nbi forms block: NVSHMEM lets any one thread complete them with a quiet, and
 * only the thread that started a bulk copy can wait for it. */

WWI_SHMEM_SCOPED void wwi_kernel_put(void *to, const void *from, uint64_t size, int pe, bool) {
    wwi_kernel_check(ww_put<scope>(ww_nvshmem_pe(), wwi_kernel_at(to, pe), from, size));
}

WWI_SHMEM_SCOPED void wwi_kernel_get(void *to, const void *from, uint64_t size, int pe, bool) {
    wwi_kernel_check(ww_get<scope>(ww_nvshmem_pe(), to, wwi_kernel_at(from, pe), size));
}

WWI_SHMEM_SCOPED void wwi_kernel_put_signal(void *to, const void *from, uint64_t size,
                                            const uint64_t *word, uint64_t value, int op, int pe,
                                            bool) {
    wwi_kernel_check(ww_put_signal<scope>(ww_nvshmem_pe(), wwi_kernel_at(to, pe), from, size,
                                          wwi_shmem_signal(wwi_kernel_at(word, pe), value, op)));
}

WWI_SHMEM_SCOPED void wwi_kernel_put_tile(void *to, const void *from, ww_tile tile, int pe) {
    wwi_kernel_check(ww_put_tile<scope>(ww_nvshmem_pe(), wwi_kernel_at(to, pe), from, tile));
}

WWI_SHMEM_SCOPED void wwi_kernel_get_tile(void *to, const void *from, ww_tile tile, int pe) {
    wwi_kernel_check(ww_get_tile<scope>(ww_nvshmem_pe(), to, wwi_kernel_at(from, pe), tile));
}

/* Words. */

template <ww_scope scope, typename T>
WWI_SHMEM_DEVICE void wwi_kernel_put_value(T *to, const T *value, unsigned, int pe) {
    wwi_kernel_check(ww_put_value<scope>(WWI_SHMEM_WORD_PE, wwi_kernel_at(to, pe), *value));
}

template <ww_scope scope, typename T>
WWI_SHMEM_DEVICE void wwi_kernel_get_value(T *value, const T *from, unsigned, int pe) {
    wwi_kernel_check(ww_get_value<scope>(value, wwi_shmem_pe, wwi_kernel_at(from, pe)));
}

template <ww_scope scope, typename T>
WWI_SHMEM_DEVICE void wwi_kernel_atomic(void *fetched, T *target, ww_atomic_op op, const T *operand,
                                        const T *expected, unsigned, int pe) {
    std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t> bits, expected_bits, fetched_bits;
    memcpy(&bits, operand, sizeof(T));
    memcpy(&expected_bits, expected, sizeof(T));
    ww_address address = wwi_kernel_at(target, pe);
    if (fetched) {
        wwi_kernel_check(ww_atomic_fetch<scope>(&fetched_bits, WWI_SHMEM_WORD_PE, address, op, bits,
                                                expected_bits));
        memcpy(fetched, &fetched_bits, sizeof(T));
    } else {
        wwi_kernel_check(ww_atomic<scope>(WWI_SHMEM_WORD_PE, address, op, bits, expected_bits));
    }
}

WWI_SHMEM_SCOPED void wwi_kernel_signal(const uint64_t *word, uint64_t value, int op, int pe) {
    ww_signal signal = wwi_shmem_signal(wwi_kernel_at(word, pe), value, op);
    wwi_kernel_check(ww_send_signal<scope>(WWI_SHMEM_WORD_PE, signal));
}

template <ww_scope scope, typename T>
WWI_SHMEM_DEVICE T wwi_kernel_wait(const T *word, ww_dtype, int comparison, T value) {
    T seen = 0;
    wwi_kernel_check(ww_wait_until<scope>(wwi_shmem_pe, word, (ww_comparison)comparison, value,
                                          WW_ANY_PE, &seen));
    return seen;
}

template <ww_scope scope, typename T>
WWI_SHMEM_DEVICE int wwi_kernel_test(const T *word, ww_dtype, int comparison, T value) {
    ww_status status = ww_test<scope>(wwi_shmem_pe, word, (ww_comparison)comparison, value);
    wwi_kernel_check(status == WW_PENDING ? WW_OK : status);
    return status == WW_OK;
}

/* Ordering. */

WWI_SHMEM_SCOPED void wwi_kernel_fence() {
    wwi_kernel_check(ww_fence<scope>(WWI_SHMEM_WORD_PE));
}

WWI_SHMEM_SCOPED void wwi_kernel_quiet() {
    wwi_kernel_check(ww_quiet<scope>(WWI_SHMEM_WORD_PE));
}

/* Collectives. As in NVSHMEM a team runs one at a time, so lane 0 serves. */

WWI_SHMEM_SCOPED void wwi_kernel_barrier(nvshmem_team_t team) {
    wwi_kernel_check(ww_barrier<scope>(WWI_SHMEM_WORD_PE, ww_nvshmem_team(team)));
}

WWI_SHMEM_SCOPED void wwi_kernel_broadcast(nvshmem_team_t team, void *to, const void *from,
                                           uint64_t size, int root) {
    wwi_kernel_check(
        ww_broadcast<scope>(ww_nvshmem_pe(), ww_nvshmem_team(team), to, from, size, root));
}

WWI_SHMEM_SCOPED void wwi_kernel_all_gather(nvshmem_team_t team, void *to, const void *from,
                                            uint64_t size) {
    wwi_kernel_check(ww_all_gather<scope>(ww_nvshmem_pe(), ww_nvshmem_team(team), to, from, size));
}

WWI_SHMEM_SCOPED void wwi_kernel_all_to_all(nvshmem_team_t team, void *to, const void *from,
                                            uint64_t size) {
    wwi_kernel_check(ww_all_to_all<scope>(ww_nvshmem_pe(), ww_nvshmem_team(team), to, from, size));
}

WWI_SHMEM_SCOPED void wwi_kernel_all_reduce(nvshmem_team_t team, void *to, const void *from,
                                            uint64_t count, ww_dtype dtype, ww_reduce_op op) {
    wwi_kernel_check(
        ww_all_reduce<scope>(ww_nvshmem_pe(), ww_nvshmem_team(team), to, from, count, dtype, op));
}

WWI_SHMEM_SCOPED void wwi_kernel_reduce_scatter(nvshmem_team_t team, void *to, const void *from,
                                                uint64_t count, ww_dtype dtype, ww_reduce_op op) {
    wwi_kernel_check(ww_reduce_scatter<scope>(ww_nvshmem_pe(), ww_nvshmem_team(team), to, from,
                                              count, dtype, op));
}

#endif
