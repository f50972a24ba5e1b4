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

/* Returns whether there were errands. After 64 KiB, the peers are told what has been done. */
static __device__ __forceinline__ bool deliver(wwi_delivery *delivery) {
    uint64_t range = wwi_share(WW_BLOCK, threadIdx.x == 0 ? wwi_claim_errands(delivery) : 0);
    if (!range) {
        return false;
    }
    wwi_errands *list = delivery->errands;
    uint32_t next = (uint32_t)range;
    for (uint32_t bytes = 0; next != range >> 32 && bytes < 65536; next++) {
        wwi_errand errand = wwi_read_errand(&list->errands[next % WWI_ERRANDS]);
        if (errand.op == WWI_PUT || errand.op == WWI_GET) {
            char *own = delivery->base + errand.offset;
            char *staged = (char *)errand.operand;
            wwi_copy(WW_BLOCK, errand.op == WWI_PUT ? own : staged,
                     errand.op == WWI_PUT ? staged : own, wwi_row(errand.size));
        } else if (threadIdx.x == 0) {
            wwi_store(&list->results[next % WWI_ERRANDS], 8,
                      wwi_run_word_errand(delivery->base, &errand));
        }
        bytes += errand.size + 1024;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        wwi_report_errands(delivery, next);
    }
    return true;
}

/* It stays while errands keep coming, to save launches, but not so long as to hold up a call that
 * waits for the whole GPU. */
extern "C" __global__ void __launch_bounds__(WW_HEAP_THREADS, 2)
    ww_heap_deliver(const __grid_constant__ ww_heap_job job) {
    const uint64_t linger_ns = 300000;
    const uint64_t life_ns = 10000000;
    wwi_delivery *delivery = &wwi_state_of(&job.pe)->deliveries[job.delivery.list];
    if (threadIdx.x == 0) {
        wwi_store(&delivery->errands->started, 4, job.delivery.launch);
    }
    uint64_t start = wwi_clock_ns();
    for (uint64_t busy = start, now = start;
         !wwi_any(WW_BLOCK, now - busy > linger_ns || now - start > life_ns);) {
        bool delivered = deliver(delivery);
        now = wwi_clock_ns();
        busy = delivered ? now : busy;
    }
    if (threadIdx.x == 0) {
        wwi_store(&delivery->errands->ended, 4, job.delivery.launch);
    }
}
