/* The kernel that initiates a write link's writes. It uses the heap as any user's kernel would. */
#include <warpway/device.cuh>

#include "kernels/write_job.h"

#define ALL_LANES 0xFFFFFFFFU
#define BEAT_NS 5000000

static __device__ __forceinline__ uint64_t now_ns() {
    uint64_t now = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now) : : "memory");
    return now;
}

/* The failure of the lowest lane that has one. */
static __device__ __forceinline__ ww_status of_warp(ww_status status) {
    unsigned failed = __ballot_sync(ALL_LANES, status != WW_OK);
    return failed ? (ww_status)__shfl_sync(ALL_LANES, (int)status, __ffs((int)failed) - 1) : WW_OK;
}

static __device__ __forceinline__ ww_status put(const ww_write_job &job, uint32_t place) {
    uint64_t offset = place * job.stride;
    ww_address target = {job.target.endpoint, job.target.offset + offset};
    return job.by_warp ? ww_put_nbi<WW_WARP>(job.pe, target, job.source + offset, job.bytes)
                       : ww_put_nbi<WW_THREAD>(job.pe, target, job.source + offset, job.bytes);
}

/* It crosses the bus, so it is done seldom. */
static __device__ __forceinline__ ww_status beat(ww_write_board *board, uint64_t *last) {
    volatile ww_write_board *shared = board;
    ww_status status = WW_OK;
    if (threadIdx.x == 0 && now_ns() - *last > BEAT_NS) {
        shared->beat = *last = now_ns();
        status = shared->stop ? WW_ERR_CANCELED : WW_OK;
    }
    return of_warp(status);
}

extern "C" __global__ void __launch_bounds__(32)
    ww_write_batch_kernel(const __grid_constant__ ww_write_job job) {
    uint32_t first_group = job.by_warp ? blockIdx.x : blockIdx.x * 32;
    uint32_t lane = job.by_warp ? 0 : threadIdx.x;
    uint32_t place = (first_group + lane) % job.places;
    uint32_t unquieted = 0;
    ww_write_tally tally = {now_ns(), 0, 0, 0};
    uint64_t last_beat = tally.start;
    ww_status status = WW_OK;
    /* `first` is the write of the warp's first lane, so that the lanes stay together. */
    for (uint64_t first = first_group; first < job.count && status == WW_OK; first += job.groups) {
        uint64_t before = job.paced || job.latencies ? now_ns() : 0;
        if (first_group + lane < job.groups && first + lane < job.count) {
            status = put(job, place);
        }
        status = of_warp(status);
        tally.issuing += job.paced ? now_ns() - before : 0;
        place = (place + job.groups) % job.places;
        if (status != WW_OK || (++unquieted < job.window && first + job.groups < job.count)) {
            continue;
        }
        unquieted = 0;
        status = ww_quiet<WW_WARP>(job.pe);
        tally.end = now_ns();
        if (job.latencies && threadIdx.x == 0) {
            job.latencies[first] = (double)(tally.end - before) * 1e-9;
        }
        status = status == WW_OK ? beat(job.board, &last_beat) : status;
    }
    if (threadIdx.x == 0) {
        tally.status = status;
        job.board->tallies[blockIdx.x] = tally;
    }
}
