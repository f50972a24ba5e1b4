/* Merges results over disjoint tokens by their log-sum-exps. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"

#include <float.h>

/* A lane's elements of a weighted sum, whose weights are relative to exp(top). */
struct merger {
    static constexpr uint32_t held = WW_MERGE_ELEMENTS / 32;
    float top;
    float sum;
    float elements[held];

    __device__ void add(const merger &other) {
        float highest = fmaxf(top, other.top);
        float mine = __expf(top - highest);
        float theirs = __expf(other.top - highest);
        top = highest;
        sum = (sum * mine) + (other.sum * theirs);
#pragma unroll
        for (uint32_t i = 0; i < held; i++) {
            /* The output of an empty part may be anything. */
            elements[i] =
                (elements[i] * mine) + (other.top == -INFINITY ? 0 : other.elements[i] * theirs);
        }
    }
};

WW_DEVICE merger load_part(const void *outputs, const float *lses, ww_dtype dtype, uint64_t row,
                           uint32_t head_size, uint32_t first) {
    merger part = {lses[row], 1, {}};
#pragma unroll
    for (uint32_t i = 0; i < merger::held; i++) {
        uint32_t element = min(first + (32 * i), head_size - 1);
        part.elements[i] = load_element(outputs, (row * head_size) + element, dtype);
    }
    return part;
}

/* Every `ways`-th part of a row, several loads at a time. */
template <bool f32>
WW_DEVICE void add_parts(merger &merged, const ww_merge_job &job, uint32_t row, uint32_t first,
                         uint32_t way) {
    constexpr uint32_t in_flight = f32 ? 4 : 1;
    const ww_attention_parts &parts = job.parts;
    ww_part_span span = job.spans ? job.spans[row / job.group] : ww_part_span{0, parts.count};
    uint64_t pitch = job.spans ? job.group : parts.rows;
    uint64_t start = (span.first * pitch) + (job.spans ? row % job.group : row);
    for (uint32_t next = way; next < span.count; next += in_flight * job.ways) {
        merger loaded[in_flight];
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t part = min(next + (i * job.ways), span.count - 1);
            loaded[i] = load_part(parts.outputs, parts.lses, f32 ? WW_DTYPE_F32 : parts.dtype,
                                  start + (part * pitch), parts.head_size, first);
        }
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            if (next + (i * job.ways) < span.count) {
                merged.add(loaded[i]);
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(32 * WW_MERGE_WARPS)
    ww_merge(const __grid_constant__ ww_merge_job job) {
    __shared__ merger others[32 * WW_MERGE_WARPS];
    const uint32_t head_size = job.parts.head_size;
    const uint32_t pieces = (head_size + WW_MERGE_ELEMENTS - 1) / WW_MERGE_ELEMENTS;
    const uint32_t way = threadIdx.x / 32 % job.ways;
    const uint64_t unit = (((uint64_t)blockIdx.x * WW_MERGE_WARPS) + (threadIdx.x / 32)) / job.ways;
    const uint64_t row = unit / pieces;
    const uint32_t first = (unit % pieces * WW_MERGE_ELEMENTS) + (threadIdx.x % 32);
    const bool wanted = row < job.parts.rows;
    follow_previous_kernel();
    merger merged = {-FLT_MAX, 0, {}};
    if (wanted && way == 0 && job.carried) {
        merged.add(load_part(job.carried, job.carried_lse, WW_DTYPE_F32, row, head_size, first));
    }
    if (wanted && job.parts.dtype == WW_DTYPE_F32) {
        add_parts<true>(merged, job, row, first, way);
    } else if (wanted) {
        add_parts<false>(merged, job, row, first, way);
    }
    others[threadIdx.x] = merged;
    __syncthreads();
    if (!wanted || way > 0) {
        return;
    }
    for (uint32_t other = 1; other < job.ways; other++) {
        merged.add(others[threadIdx.x + (32 * other)]);
    }
    float factor = merged.sum == 0 ? 0 : __frcp_rn(merged.sum);
#pragma unroll
    for (uint32_t i = 0; i < merger::held; i++) {
        if (first + (32 * i) < head_size) {
            store_element(job.output, (row * head_size) + first + (32 * i), job.dtype,
                          merged.elements[i] * factor);
        }
    }
    if (job.lse && first == 0) {
        job.lse[row] = merged.top + __logf(merged.sum);
    }
}
