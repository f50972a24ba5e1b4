/* One warp's online softmax over tiles of 16 tokens, on the tensor cores.
 *
 * The rows of every product are query heads, so a lane holds parts of two: `half` 0 and 1. Scores
 * are in units of log 2. FP8 is widened to F16, with its scales applied to scores and weights. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"

#include <float.h>

template <int head_size, ww_dtype dtype> struct warp_softmax {
    static constexpr bool fp8 = dtype == WW_DTYPE_F8_E4M3;
    static constexpr bool bf16 = dtype == WW_DTYPE_BF16;
    static constexpr uint32_t row_size = fp8 ? head_size : 2 * head_size;
    static constexpr uint32_t chunks = row_size / 16;
    /* A tile in shared memory is keys, values, and for FP8 their scales. */
    static constexpr uint32_t values_at = WW_TILE_TOKENS * row_size;
    static constexpr uint32_t scales_at = 2 * values_at;
    static constexpr uint32_t result_pitch = head_size + 8;

    uint4 queries[head_size / 16];
    float scale[2];
    float outputs[head_size / 8][4] = {};
    float top[2] = {-FLT_MAX, -FLT_MAX};
    float sum[2] = {};
    /* FP8 only: the log of the largest weight times its value's scale. The outputs are divided by
     * that, which keeps the weights within F16's range whatever the scales. */
    float value_top[2] = {-FLT_MAX, -FLT_MAX};

    /* Eight rows' chunks at one column then fall in different banks. */
    WW_DEVICE uint32_t swizzled(uint32_t row, uint32_t chunk) {
        return (row * row_size) + ((chunk ^ (chunks >= 8 ? row % 8 : row / 2 % 4)) * 16);
    }

    /* Tokens that are not live arrive as zeros, since stale bytes may be NaN. */
    WW_DEVICE void start_tile(uint32_t shared, const char *slice, uint32_t page_tokens,
                              uint32_t tile, uint32_t live, uint64_t policy) {
        uint32_t lane = threadIdx.x % 32;
        const char *keys = slice + (tile * values_at) + (lane * 16);
#pragma unroll
        for (uint32_t kind = 0; kind < 2; kind++) {
#pragma unroll
            for (uint32_t step = 0; step < chunks / 2; step++) {
                uint32_t row = (step * 32 / chunks) + (lane / chunks);
                start_copy(shared + (kind * values_at) + swizzled(row, lane % chunks),
                           keys + (kind * page_tokens * row_size) + (step * 512), live >> row & 1,
                           policy);
            }
        }
        if (fp8 && lane < 8) {
            uint32_t token = (lane / 4 * page_tokens) + (tile * WW_TILE_TOKENS) + (lane % 4 * 4);
            start_copy(shared + scales_at + (lane * 16),
                       slice + (2 * page_tokens * row_size) + (token * 4), true, policy);
        }
    }

    /* A lane gets four neighbouring bytes of an FP8 key, so it takes the query's to match. */
    __device__ void load_queries(const uint32_t *pairs, uint32_t heads) {
        uint32_t head = threadIdx.x % 32 / 4;
        pairs += (head * head_size / 2) + (threadIdx.x % 4 * (fp8 ? 2 : 1));
        constexpr uint32_t next = fp8 ? 1 : 4;
        constexpr uint32_t below = 8 * head_size / 2;
#pragma unroll
        for (uint32_t step = 0; step < head_size / 16; step++, pairs += 8) {
            queries[step] = {head < heads ? pairs[0] : 0, head + 8 < heads ? pairs[below] : 0,
                             head < heads ? pairs[next] : 0,
                             head + 8 < heads ? pairs[below + next] : 0};
        }
    }

    /* A power of two brings a BF16 query into F16's range with no rounding that matters. */
    template <int half> __device__ void fit_query_to_f16() {
        uint32_t most = 0;
#pragma unroll
        for (const uint4 &query : queries) {
            most = __vmaxu2(most, (half ? query.y : query.x) & 0x7FFF7FFF);
            most = __vmaxu2(most, (half ? query.w : query.z) & 0x7FFF7FFF);
        }
        float largest = largest_among<4>(__uint_as_float(max(most, most << 16)));
        uint32_t exponent = min(max(__float_as_uint(largest) >> 23, 20U), 254U);
        float up = __uint_as_float((268 - exponent) << 23);
        scale[half] /= up;
        auto fit = [up](uint32_t &pair) {
            float2 wide = widen_pair(pair, WW_DTYPE_BF16);
            pair = narrow_pair<false>(wide.x * up, wide.y * up);
        };
#pragma unroll
        for (uint4 &query : queries) {
            fit(half ? query.y : query.x);
            fit(half ? query.w : query.z);
        }
    }

    __device__ void start(const uint16_t *first_query, uint32_t heads, ww_dtype query_dtype,
                          float natural_scale) {
        load_queries((const uint32_t *)first_query, heads);
        scale[0] = scale[1] = natural_scale * (float)M_LOG2E;
        if (fp8 && query_dtype == WW_DTYPE_BF16) {
            fit_query_to_f16<0>();
            fit_query_to_f16<1>();
        }
    }

    /* Two chunks of the first eight tokens, then of the last eight. */
    template <bool transposed> WW_DEVICE uint4 load_step(uint32_t shared, uint32_t step) {
        uint32_t lane = threadIdx.x % 32;
        return load_matrices<transposed>(
            shared + swizzled((lane % 8) + (lane / 16 * 8), (2 * step) + (lane / 8 % 2)));
    }

    __device__ void multiply_keys(float (&scores)[2][4], uint32_t shared) const {
#pragma unroll
        for (uint32_t step = 0; step < chunks / 2; step++) {
            uint4 keys = load_step<false>(shared, step);
            if constexpr (fp8) {
                multiply_add<false>(scores[0], queries[2 * step], widen_fp8(keys.x));
                multiply_add<false>(scores[1], queries[2 * step], widen_fp8(keys.z));
                multiply_add<false>(scores[0], queries[(2 * step) + 1], widen_fp8(keys.y));
                multiply_add<false>(scores[1], queries[(2 * step) + 1], widen_fp8(keys.w));
            } else {
                multiply_add<bf16>(scores[0], queries[step], {keys.x, keys.y});
                multiply_add<bf16>(scores[1], queries[step], {keys.z, keys.w});
            }
        }
    }

    /* Transposing moves bytes in pairs, so a chunk of FP8 makes two products: of its even elements,
     * and of its odd ones. */
    __device__ void multiply_fp8_chunk(uint32_t chunk, const uint4 &weights, uint32_t first_tokens,
                                       uint32_t last_tokens) {
        uint2 first = widen_fp8(__byte_perm(first_tokens, 0, 0x3120));
        uint2 last = widen_fp8(__byte_perm(last_tokens, 0, 0x3120));
        multiply_add<false>(outputs[2 * chunk], weights, {first.x, last.x});
        multiply_add<false>(outputs[(2 * chunk) + 1], weights, {first.y, last.y});
    }

    __device__ void multiply_values(const uint4 &weights, uint32_t shared) {
#pragma unroll
        for (uint32_t step = 0; step < chunks / 2; step++) {
            uint4 values = load_step<true>(shared + values_at, step);
            if constexpr (fp8) {
                multiply_fp8_chunk(2 * step, weights, values.x, values.z);
                multiply_fp8_chunk((2 * step) + 1, weights, values.y, values.w);
            } else {
                multiply_add<bf16>(outputs[2 * step], weights, {values.x, values.z});
                multiply_add<bf16>(outputs[(2 * step) + 1], weights, {values.y, values.w});
            }
        }
    }

    /* Subtracts the new top from `logs`, and returns the log of the factor for what came before. */
    WW_DEVICE float raise(float &highest, float (&logs)[4]) {
        float before = highest;
        highest = fmaxf(before,
                        largest_among<4>(fmaxf(fmaxf(logs[0], logs[1]), fmaxf(logs[2], logs[3]))));
#pragma unroll
        for (float &log : logs) {
            log -= highest;
        }
        return before - highest;
    }

    /* Turns a half's scores into weights, and returns the factor for its outputs so far. */
    __device__ float weigh(float (&scores)[2][4], int half, const float *scales, uint32_t live) {
        float logs[4];
        float value_logs[4] = {};
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            uint32_t token = (threadIdx.x % 4 * 2) + (i % 2) + (i / 2 * 8);
            float score = scores[i / 2][(2 * half) + (i % 2)] * scale[half];
            bool counts = live >> token & 1;
            logs[i] = counts ? score * (fp8 ? scales[token] : 1) : -INFINITY;
            value_logs[i] = fp8 && counts ? __log2f(scales[WW_TILE_TOKENS + token]) : 0;
        }
        float fall = raise(top[half], logs);
        sum[half] *= power_of_two(fall);
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            sum[half] += power_of_two(logs[i]);
            logs[i] += fp8 ? value_logs[i] : -0.0F;
        }
        if constexpr (fp8) {
            value_top[half] = fmaxf(value_top[half] + fall, -FLT_MAX);
            fall = raise(value_top[half], logs);
        }
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            scores[i / 2][(2 * half) + (i % 2)] = power_of_two(logs[i]);
        }
        return power_of_two(fall);
    }

    __device__ void add_tile(const char *tile, uint32_t live) {
        auto shared = (uint32_t)__cvta_generic_to_shared(tile);
        float scores[2][4] = {};
        multiply_keys(scores, shared);
        const auto *scales = (const float *)(tile + scales_at);
        float factors[2] = {weigh(scores, 0, scales, live), weigh(scores, 1, scales, live)};
        /* The top seldom moves once a few tiles have passed. */
        if (__any_sync(WW_ALL_LANES, factors[0] != 1 || factors[1] != 1)) {
#pragma unroll
            for (uint32_t i = 0; i < head_size / 2; i++) {
                outputs[i / 4][i % 4] *= factors[i % 4 / 2];
            }
        }
        multiply_values({narrow_pair<bf16>(scores[0][0], scores[0][1]),
                         narrow_pair<bf16>(scores[0][2], scores[0][3]),
                         narrow_pair<bf16>(scores[1][0], scores[1][1]),
                         narrow_pair<bf16>(scores[1][2], scores[1][3])},
                        shared);
    }

    /* Leaves a row of `result_pitch` for each head: its output, then the log of its sum. */
    __device__ void finish(float *result, uint32_t heads, bool spoilt) const {
        uint32_t part = threadIdx.x % 4;
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            uint32_t head = (threadIdx.x % 32 / 4) + (8 * half);
            float total = spoilt ? NAN : sum_among<4>(sum[half]);
            float factor =
                total == 0 ? 0 : __fdividef(1, total) * (fp8 ? exp2f(value_top[half]) : 1);
            if (head >= heads) {
                continue;
            }
            float *row = result + (head * result_pitch);
#pragma unroll
            for (uint32_t i = 0; i < head_size / 8; i += 2) {
                float2 first = {outputs[i][2 * half] * factor, outputs[i][(2 * half) + 1] * factor};
                float2 second = {outputs[i + 1][2 * half] * factor,
                                 outputs[i + 1][(2 * half) + 1] * factor};
                if constexpr (fp8) {
                    ((float4 *)row)[(2 * i) + part] = {first.x, second.x, first.y, second.y};
                } else {
                    ((float2 *)row)[(4 * i) + part] = first;
                    ((float2 *)row)[(4 * i) + 4 + part] = second;
                }
            }
            if (part == 0) {
                row[head_size] = top[half] + __log2f(total);
            }
        }
    }
};
