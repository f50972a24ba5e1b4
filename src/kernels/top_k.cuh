/* Exact top-k by radix selection: four rounds find the k-th largest key a byte at a time, and then
 * each warp writes the places of its keys that pass.
 *
 * A cluster's blocks read each other's histograms, so a row takes one launch and no global scratch.
 * Each warp has one span of the row, which stays in registers if it fits. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"

/* Ordered as the scores are, and never 0, which stands for no score. */
WW_DEVICE uint32_t key_of(float score) {
    uint32_t bits = __float_as_uint(score + 0.0F);
    return score != score ? UINT32_MAX : bits ^ ((uint32_t)((int32_t)bits >> 31) | 0x80000000U);
}

struct warp_span {
    static constexpr uint32_t batch = 32 * WW_TOP_K_HELD;
    const ww_scores &scores;
    uint64_t row_start;
    uint32_t begin;
    uint32_t end;
    uint32_t keys[WW_TOP_K_HELD];

    template <ww_dtype dtype> __device__ void load_as(uint32_t first) {
        float loaded[WW_TOP_K_HELD];
#pragma unroll
        for (uint32_t i = 0; i < WW_TOP_K_HELD; i++) {
            loaded[i] =
                load_element(scores.memory, row_start + min(first + (32 * i), end - 1), dtype);
        }
#pragma unroll
        for (uint32_t i = 0; i < WW_TOP_K_HELD; i++) {
            keys[i] = first + (32 * i) < end ? key_of(loaded[i]) : 0;
        }
    }

    /* Calls `visit` with each key and its place, in rising order and with the whole warp. */
    template <typename Visit> __device__ void for_each(bool fresh, Visit visit) {
        for (uint32_t start = begin; start < end; start += batch) {
            uint32_t first = start + (threadIdx.x % 32);
            if (fresh || end - begin > batch) {
                scores.dtype == WW_DTYPE_F32    ? load_as<WW_DTYPE_F32>(first)
                : scores.dtype == WW_DTYPE_BF16 ? load_as<WW_DTYPE_BF16>(first)
                                                : load_as<WW_DTYPE_F16>(first);
            }
#pragma unroll
            for (uint32_t i = 0; i < WW_TOP_K_HELD; i++) {
                visit(keys[i], first + (32 * i));
            }
        }
    }
};

struct threshold {
    uint32_t key;
    uint32_t wanted; /* of the keys that start as `key` does so far */
};

/* The bin in which the `wanted`-th largest lies, and its rank there. */
WW_DEVICE threshold pick_bin(const uint32_t *bins, uint32_t wanted) {
    uint32_t highest = 255 - (8 * (threadIdx.x % 32));
    uint32_t counts[8];
    uint32_t own = 0;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        counts[i] = bins[highest - i];
        own += counts[i];
    }
    uint32_t above = running_sum(own) - own;
    threshold picked = {};
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        picked = above < wanted ? threshold{highest - i, wanted - above} : picked;
        above += counts[i];
    }
    int lane = __ffs((int)__ballot_sync(WW_ALL_LANES, above >= wanted)) - 1;
    return {__shfl_sync(WW_ALL_LANES, picked.key, lane),
            __shfl_sync(WW_ALL_LANES, picked.wanted, lane)};
}

WW_DEVICE threshold find_threshold(warp_span &span, const ww_top_k_job &job) {
    __shared__ uint32_t histograms[4][256];
    __shared__ __align__(16) uint32_t totals[256];
    for (uint32_t i = threadIdx.x; i < 4 * 256; i += blockDim.x) {
        histograms[i / 256][i % 256] = 0;
    }
    __syncthreads();
    threshold found = {0, job.k};
#pragma unroll 1
    for (uint32_t round = 0; round < 4; round++) {
        uint32_t shift = 24 - (8 * round);
        span.for_each(round == 0, [&](uint32_t key, uint32_t) {
            uint32_t bin = (key ^ found.key) >> shift;
            if (bin < 256) {
                atomicAdd(&histograms[round][bin], 1);
            }
        });
        sync_cluster();
        for (uint32_t bin = threadIdx.x; bin < 256; bin += blockDim.x) {
            uint32_t total = 0;
#pragma unroll
            for (uint32_t rank = 0; rank < WW_TOP_K_BLOCKS; rank++) {
                total += rank < job.blocks ? *in_block(&histograms[round][bin], rank) : 0;
            }
            totals[bin] = total;
        }
        __syncthreads();
        threshold picked = pick_bin(totals, found.wanted);
        found = {found.key | picked.key << shift, picked.wanted};
    }
    return found;
}

/* How many keys above the threshold, and equal to it, the warps before this one have. */
WW_DEVICE uint2 count_earlier(warp_span &span, uint32_t bar, uint32_t rank) {
    __shared__ uint2 counts[WW_TOP_K_THREADS / 32];
    const uint32_t lane = threadIdx.x % 32;
    uint2 own = {};
    span.for_each(
        false, [&](uint32_t key, uint32_t) { own = {own.x + (key > bar), own.y + (key == bar)}; });
    own = {sum_among<32>(own.x), sum_among<32>(own.y)};
    if (lane == 0) {
        counts[threadIdx.x / 32] = own;
    }
    sync_cluster();
    uint2 earlier = {};
#pragma unroll
    for (uint32_t other = 0; other < WW_TOP_K_BLOCKS; other++) {
        if (other <= rank && lane < (other < rank ? blockDim.x : threadIdx.x) / 32) {
            uint2 theirs = *in_block(&counts[lane], other);
            earlier = {earlier.x + theirs.x, earlier.y + theirs.y};
        }
    }
    return {sum_among<32>(earlier.x), sum_among<32>(earlier.y)};
}

extern "C" __global__ void __launch_bounds__(WW_TOP_K_THREADS)
    ww_top_k_kernel(const __grid_constant__ ww_top_k_job job) {
    const uint64_t row = blockIdx.x / job.blocks;
    const uint32_t rank = blockIdx.x % job.blocks;
    const uint32_t count = job.scores.count;
    const uint32_t threads = job.blocks * blockDim.x;
    const uint32_t each = (count + threads - 1) / threads * 32;
    const uint32_t begin = min(((rank * blockDim.x) + threadIdx.x) / 32 * each, count);
    warp_span span = {job.scores, row * count, begin, min(begin + each, count), {}};
    follow_previous_kernel();
    threshold bar = find_threshold(span, job);
    uint2 earlier = count_earlier(span, bar.key, rank);
    uint32_t ties = earlier.y;
    int32_t *next = job.indices + (row * job.k) + earlier.x + min(ties, bar.wanted);
    const uint32_t below = (1U << (threadIdx.x % 32)) - 1;
    span.for_each(false, [&](uint32_t key, uint32_t place) {
        uint32_t tied = __ballot_sync(WW_ALL_LANES, key == bar.key);
        bool passes = key > bar.key || (key == bar.key && ties + __popc(tied & below) < bar.wanted);
        uint32_t passing = __ballot_sync(WW_ALL_LANES, passes);
        if (passes) {
            next[__popc(passing & below)] = (int32_t)place;
        }
        next += __popc(passing);
        ties += __popc(tied);
    });
    /* A block's shared memory must outlast the others' reads. */
    sync_cluster();
}
