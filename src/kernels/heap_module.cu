/* The kernels behind the host's calls on a GPU heap. They report through the heap's health. */
#include <warpway/device.cuh>

#include "kernels/heap_run.h"

static __device__ __forceinline__ ww_pe enter(const ww_heap_job &job) {
    extern __shared__ uint4 donated[];
    ww_pe pe = job.pe;
    if (job.donation) {
        wwi_smem_give(&pe, (char *)donated, job.donation);
    }
    return pe;
}

/* What was queued behind a wait that failed must not pass on bytes that never came. */
static __device__ __forceinline__ bool has_failed(const ww_pe &pe) {
    return wwi_any(WW_BLOCK, wwi_load(&wwi_state_of(&pe)->failed, 8));
}

extern "C" __global__ void ww_heap_word(const __grid_constant__ ww_heap_job job) {
    ww_pe pe = enter(job);
    if (!has_failed(pe)) {
        ww_run_word(&pe, &job.word);
    }
    wwi_smem_release(&pe);
}

extern "C" __global__ void __launch_bounds__(WW_HEAP_THREADS, WW_HEAP_BLOCKS_PER_SM)
    ww_heap_move(const __grid_constant__ ww_heap_job job) {
    ww_pe pe = enter(job);
    if (!has_failed(pe)) {
        ww_run_move(&pe, WW_BLOCK, &job.move, blockIdx.x, gridDim.x);
    }
    wwi_smem_release(&pe);
}

extern "C" __global__ void __launch_bounds__(WW_HEAP_THREADS, WW_HEAP_BLOCKS_PER_SM)
    ww_heap_collect(const __grid_constant__ ww_heap_job job) {
    ww_pe pe = enter(job);
    ww_run_collective(&pe, WW_BLOCK, job.collective, blockIdx.x, gridDim.x);
    wwi_smem_release(&pe);
}

/* It stays while errands keep coming, to save launches, but not so long as to hold up a call that
 * waits for the whole GPU. */
extern "C" __global__ void __launch_bounds__(WW_HEAP_THREADS, 4)
    ww_heap_deliver(const __grid_constant__ ww_heap_job job) {
    const uint64_t linger_ns = 300000;
    const uint64_t life_ns = 10000000;
    wwi_delivery *delivery = &wwi_state_of(&job.pe)->delivery;
    if (threadIdx.x == 0) {
        wwi_store(&delivery->errands->started, 4, job.launch);
    }
    uint64_t start = wwi_clock_ns();
    for (uint64_t busy = start, now = start;
         !wwi_any(WW_BLOCK, now - busy > linger_ns || now - start > life_ns);) {
        bool delivered = wwi_deliver(delivery, WW_BLOCK);
        now = wwi_clock_ns();
        busy = delivered ? now : busy;
    }
    if (threadIdx.x == 0) {
        wwi_store(&delivery->errands->ended, 4, job.launch);
    }
}
