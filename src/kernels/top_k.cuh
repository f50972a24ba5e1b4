/* Exact top-k by radix selection: four rounds find the k-th largest key a byte at a time, and then
 * each warp writes the places of its keys that pass.
 *
 * A cluster's blocks read each other's histograms, so a row takes one launch and no global scratch.
 * Each warp has one span of the row, which stays in registers if it fits. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"

/* Ordered as the scores are, and never 0, which stands for no score. A 16-bit score is in the
 * upper half, where its bits order it just as well. */
WW_DEVICE uint32_t key_of(uint32_t bits, uint32_t infinity) {
    uint32_t magnitude = bits & INT32_MAX;
    uint32_t key = 0x80000000U + ((int32_t)bits < 0 ? -magnitude : magnitude);
    return magnitude > infinity ? UINT32_MAX : key;
}

/* A warp's span of a row, of which each thread holds neighbouring keys. Places before the row's
 * first let the rest be loaded in aligned vectors. */
template <typename Bits> struct warp_span {
    static constexpr int32_t batch = 32 * WW_TOP_K_HELD;
    const Bits *row;
    int32_t count;
    uint32_t infinity;
    int32_t begin;
    int32_t end;
    uint32_t keys[WW_TOP_K_HELD];

    __device__ void load(int32_t first) {
        constexpr int32_t per_vector = 16 / sizeof(Bits);
#pragma unroll
        for (int32_t i = 0; i < WW_TOP_K_HELD; i += per_vector) {
            Bits bits[per_vector] = {};
            if (first + i >= 0 && first + i + per_vector <= count) {
                uint4 vector = *(const uint4 *)(row + first + i);
                memcpy(bits, &vector, sizeof vector);
            }
#pragma unroll
            for (int32_t j = 0; j < per_vector; j++) {
                keys[i + j] = key_of((uint32_t)bits[j] << (32 - (8 * sizeof(Bits))), infinity);
            }
        }
        if (first < 0 || first + WW_TOP_K_HELD > count) {
#pragma unroll
            for (int32_t i = 0; i < WW_TOP_K_HELD; i++) {
                keys[i] =
                    (uint32_t)(first + i) < (uint32_t)count
                        ? key_of((uint32_t)row[first + i] << (32 - (8 * sizeof(Bits))), infinity)
                        : 0;
            }
        }
    }

    /* The whole warp calls `visit` for each batch of keys, with the place of the thread's first. */
    template <typename Visit> __device__ void for_each(bool fresh, Visit visit) {
        for (int32_t start = begin; start < end; start += batch) {
            int32_t first = start + (int32_t)(threadIdx.x % 32 * WW_TOP_K_HELD);
            if (fresh || end - begin > batch) {
                load(first);
            }
            visit(first);
        }
    }

    /* A bit for each key above `bar`, and for each equal to it. */
    __device__ uint2 compare(uint32_t bar) const {
        uint2 bits = {};
#pragma unroll
        for (uint32_t i = 0; i < WW_TOP_K_HELD; i++) {
            bits.x |= keys[i] > bar ? 1 << i : 0;
            bits.y |= keys[i] == bar ? 1 << i : 0;
        }
        return bits;
    }
};

struct threshold {
    uint32_t key;
    uint32_t wanted; /* of the keys that start as `key` does so far */
};

/* Keys that are out of the running go to a spare bin. The hardware adds up the lanes that name one
 * counter, so that costs less than a branch. */
static __shared__ uint32_t histograms[4][257];
static __shared__ __align__(16) uint32_t totals[256];
static __shared__ threshold picked;
static __shared__ uint2 warp_counts[WW_TOP_K_THREADS / 32];
static __shared__ uint2 block_count;

/* One warp finds the bin in which the `wanted`-th largest lies, and its rank there. */
WW_DEVICE void pick_bin(uint32_t wanted) {
    uint32_t highest = 255 - (8 * threadIdx.x);
    uint32_t counts[8];
    uint32_t own = 0;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        counts[i] = totals[highest - i];
        own += counts[i];
    }
    uint32_t above = running_sum(own) - own;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        if (above < wanted && wanted <= above + counts[i]) {
            picked = {highest - i, wanted - above};
        }
        above += counts[i];
    }
}

template <typename Span> WW_DEVICE threshold find_threshold(Span &span, const ww_top_k_job &job) {
    for (uint32_t i = threadIdx.x; i < 4 * 256; i += blockDim.x) {
        histograms[i / 256][i % 256] = 0;
    }
    if (threadIdx.x == 0) {
        block_count = {};
    }
    __syncthreads();
    threshold found = {0, job.k};
#pragma unroll 1
    for (uint32_t round = 0; round < 4; round++) {
        uint32_t shift = 24 - (8 * round);
        uint32_t decided = ~(UINT32_MAX >> (8 * round));
        span.for_each(round == 0, [&](int32_t) {
            bool any = false;
#pragma unroll
            for (uint32_t key : span.keys) {
                any |= ((key ^ found.key) & decided) == 0;
            }
            if (!any) {
                return;
            }
#pragma unroll
            for (uint32_t key : span.keys) {
                bool candidate = ((key ^ found.key) & decided) == 0;
                atomicAdd(&histograms[round][candidate ? __byte_perm(key, 0, 0x4443 - round) : 256],
                          1);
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
        if (threadIdx.x < 32) {
            pick_bin(found.wanted);
        }
        __syncthreads();
        found = {found.key | picked.key << shift, picked.wanted};
    }
    return found;
}

/* How many keys above the threshold, and equal to it, the warps before this one have. */
template <typename Span> WW_DEVICE uint2 count_earlier(Span &span, uint32_t bar, uint32_t rank) {
    const uint32_t lane = threadIdx.x % 32;
    uint2 own = {};
    span.for_each(false, [&](int32_t) {
        uint2 bits = span.compare(bar);
        own = {own.x + __popc(bits.x), own.y + __popc(bits.y)};
    });
    own = {sum_among<32>(own.x), sum_among<32>(own.y)};
    if (lane == 0) {
        warp_counts[threadIdx.x / 32] = own;
        atomicAdd(&block_count.x, own.x);
        atomicAdd(&block_count.y, own.y);
    }
    sync_cluster();
    uint2 blocks = lane < rank ? *in_block(&block_count, lane) : uint2{};
    uint2 warps = lane < threadIdx.x / 32 ? warp_counts[lane] : uint2{};
    return {sum_among<32>(blocks.x + warps.x), sum_among<32>(blocks.y + warps.y)};
}

template <typename Span>
WW_DEVICE void write_places(int32_t *indices, Span &span, threshold bar, uint2 earlier) {
    span.for_each(false, [&](int32_t first) {
        uint2 bits = span.compare(bar.key);
        uint32_t own = __popc(bits.x) | __popc(bits.y) << 16;
        uint32_t through = running_sum(own);
        uint32_t ties = earlier.y + ((through - own) >> 16);
        int32_t *next = indices + earlier.x + ((through - own) & 0xFFFF) + min(ties, bar.wanted);
        for (uint32_t left = bits.x | (ties < bar.wanted ? bits.y : 0); left; left &= left - 1) {
            int32_t i = __ffs((int)left) - 1;
            if ((bits.x >> i & 1) || ties++ < bar.wanted) {
                *next++ = first + i;
            }
        }
        uint32_t all = __shfl_sync(WW_ALL_LANES, through, 31);
        earlier = {earlier.x + (all & 0xFFFF), earlier.y + (all >> 16)};
    });
}

template <typename Bits> WW_DEVICE void select_in_row(const ww_top_k_job &job, uint32_t infinity) {
    const uint64_t row = blockIdx.x / job.blocks;
    const uint32_t rank = blockIdx.x % job.blocks;
    warp_span<Bits> span = {(const Bits *)job.scores.memory + (row * job.scores.count),
                            (int32_t)job.scores.count, infinity};
    const auto lead = (int32_t)((uintptr_t)span.row % 16 / sizeof(Bits));
    const uint32_t step = job.blocks * blockDim.x * WW_TOP_K_HELD;
    const auto each = (int32_t)((span.count + lead + step - 1) / step) * span.batch;
    span.begin = ((int32_t)((rank * blockDim.x) + threadIdx.x) / 32 * each) - lead;
    span.end = min(span.begin + each, span.count);
    await_previous_kernel();
    admit_next_kernel();
    threshold bar = find_threshold(span, job);
    write_places(job.indices + (row * job.k), span, bar, count_earlier(span, bar.key, rank));
    /* A block's shared memory must outlast the others' reads. */
    sync_cluster();
}

extern "C" __global__ void __launch_bounds__(WW_TOP_K_THREADS)
    ww_top_k_kernel(const __grid_constant__ ww_top_k_job job) {
    if (job.scores.dtype == WW_DTYPE_F32) {
        select_in_row<uint32_t>(job, 0x7F800000);
    } else {
        select_in_row<uint16_t>(job, job.scores.dtype == WW_DTYPE_BF16 ? 0x7F800000 : 0x7C000000);
    }
}
