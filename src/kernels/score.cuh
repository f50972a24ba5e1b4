/* Scores pages from their summaries. The largest q . k within a range is the positive part of q
 * times the range's top, plus the negative part times its bottom: two products on the tensor cores.
 *
 * A block takes eight columns, and its warps share the KV heads. Any order of a vector's elements
 * gives the same product, so each lane loads 16 neighbouring bytes straight into its fragments. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"

WW_DEVICE void add_bounds(float (&bounds)[4], uint4 queries, ww_dtype dtype, uint2 top,
                          uint2 bottom) {
    auto part = [dtype](uint32_t pair, bool positive) {
        float2 wide = widen_pair(pair, dtype);
        return positive ? narrow_pair<true>(fmaxf(wide.x, 0), fmaxf(wide.y, 0))
                        : narrow_pair<true>(fminf(wide.x, 0), fminf(wide.y, 0));
    };
#pragma unroll
    for (int side = 0; side < 2; side++) {
        multiply_add<true>(bounds,
                           {part(queries.x, side == 0), part(queries.y, side == 0),
                            part(queries.z, side == 0), part(queries.w, side == 0)},
                           side == 0 ? top : bottom);
    }
}

/* The scores of columns 2t and 2t + 1, in lane t of each four. `summary` is of column lane / 4. */
template <ww_dtype dtype>
WW_DEVICE float2 score_head(const uint4 *summary, const uint4 *queries, uint32_t group,
                            uint32_t chunks) {
    float2 best = {-INFINITY, -INFINITY};
    for (uint32_t first = 0; first < group; first += WW_TILE_HEADS) {
        /* Spare rows repeat the last head, which changes no maximum. */
        const uint4 *upper = queries + (min(first + (threadIdx.x % 32 / 4), group - 1) * chunks);
        const uint4 *lower =
            queries + (min(first + (threadIdx.x % 32 / 4) + 8, group - 1) * chunks);
        float bounds[4] = {};
        for (uint32_t start = threadIdx.x % 4; start < chunks; start += 8) {
#pragma unroll
            for (uint32_t step = 0; step < 2; step++) {
                uint32_t chunk = start + (4 * step);
                uint4 top = __ldcs(summary + chunk);
                uint4 bottom = __ldcs(summary + chunks + chunk);
                uint4 a = upper[chunk];
                uint4 b = lower[chunk];
                add_bounds(bounds, {a.x, b.x, a.y, b.y}, dtype, {top.x, top.y},
                           {bottom.x, bottom.y});
                add_bounds(bounds, {a.z, b.z, a.w, b.w}, dtype, {top.z, top.w},
                           {bottom.z, bottom.w});
            }
        }
        best = {fmaxf(best.x, fmaxf(bounds[0], bounds[2])),
                fmaxf(best.y, fmaxf(bounds[1], bounds[3]))};
    }
#pragma unroll
    for (int step = 4; step < 32; step *= 2) {
        best = {fmaxf(best.x, __shfl_xor_sync(WW_ALL_LANES, best.x, step)),
                fmaxf(best.y, __shfl_xor_sync(WW_ALL_LANES, best.y, step))};
    }
    return best;
}

/* A column's page, or the score that it has without one. */
struct scored_column {
    ww_page page;
    float fixed; /* 0 if the summary decides */
};

WW_DEVICE scored_column find_column(const ww_score_job &job, uint32_t sequence, uint32_t column) {
    int32_t length = job.sequences.lengths[sequence];
    if (!ww_kv_length_is_valid(&job.pages, &job.sequences, length)) {
        ww_kv_report(job.pages, WW_KV_BAD_LENGTH, sequence, length);
        return {0, -INFINITY};
    }
    uint32_t last = (length - 1) / job.pages.page_tokens;
    if (column > last) {
        return {0, -INFINITY};
    }
    ww_page page = job.sequences.pages[((uint64_t)sequence * job.sequences.width) + column];
    if (!ww_kv_place(&job.pages, page)) {
        ww_kv_report(job.pages, WW_KV_BAD_PAGE, sequence, page);
        return {0, -INFINITY};
    }
    return {page, column == last ? INFINITY : 0};
}

WW_DEVICE void score(const ww_score_job &job) {
    __shared__ float bests[WW_SCORE_WARPS][WW_SCORE_COLUMNS];
    const uint32_t width = job.sequences.width;
    const uint32_t per_sequence = (width + WW_SCORE_COLUMNS - 1) / WW_SCORE_COLUMNS;
    const uint32_t sequence = blockIdx.x / per_sequence;
    const uint32_t mine = threadIdx.x % 32 / 4;
    const uint32_t column = (blockIdx.x % per_sequence * WW_SCORE_COLUMNS) + mine;
    const uint32_t heads = job.pages.heads;
    const uint32_t group = job.queries.heads / heads;
    const uint32_t chunks = job.pages.head_size / 8;
    const bool writes = threadIdx.x % 4 == 0 && column < width;
    await_previous_kernel();
    admit_next_kernel();
    scored_column found = find_column(job, sequence, column);
    float best = -INFINITY;
    for (uint32_t head = threadIdx.x / 32; head < heads; head += blockDim.x / 32) {
        uint64_t row = ((uint64_t)sequence * heads) + head;
        const uint4 *summary = (const uint4 *)job.pages.summaries +
                               ((((uint64_t)found.page * heads) + head) * 2 * chunks);
        const uint4 *queries = (const uint4 *)job.queries.memory + (row * group * chunks);
        float2 pair = job.queries.dtype == WW_DTYPE_BF16
                          ? score_head<WW_DTYPE_BF16>(summary, queries, group, chunks)
                          : score_head<WW_DTYPE_F16>(summary, queries, group, chunks);
        float even = __shfl_sync(WW_ALL_LANES, pair.x, (int)mine / 2);
        float odd = __shfl_sync(WW_ALL_LANES, pair.y, (int)mine / 2);
        float result = found.fixed != 0 ? found.fixed : (mine % 2 ? odd : even);
        best = fmaxf(best, result);
        if (job.per_head && writes) {
            job.scores[(row * width) + column] = result;
        }
    }
    if (writes) {
        bests[threadIdx.x / 32][mine] = best;
    }
    __syncthreads();
    if (!job.per_head && writes && threadIdx.x < 32) {
        for (uint32_t warp = 1; warp < blockDim.x / 32; warp++) {
            best = fmaxf(best, bests[warp][mine]);
        }
        job.scores[((uint64_t)sequence * width) + column] = best;
    }
}
