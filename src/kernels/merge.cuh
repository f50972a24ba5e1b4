/* Merges results over disjoint tokens by their log-sum-exps. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"

#include <float.h>

#define WW_MERGE_HELD (WW_MERGE_ELEMENTS / 32)

/* A lane's elements of a weighted sum, whose weights are relative to exp(top). */
struct weighted {
    float top;
    float sum;
    float elements[WW_MERGE_HELD];
};

#define WW_NO_PART                                                                                 \
    weighted {                                                                                     \
        -INFINITY, 0, {                                                                            \
        }                                                                                          \
    }

template <uint32_t count> WW_DEVICE weighted sum_of(const weighted (&parts)[count]) {
    weighted total = {-FLT_MAX, 0, {}};
#pragma unroll
    for (const weighted &part : parts) {
        total.top = fmaxf(total.top, part.top);
    }
#pragma unroll
    for (const weighted &part : parts) {
        float weight = power_of_two((part.top - total.top) * (float)M_LOG2E);
        total.sum += part.sum * weight;
#pragma unroll
        for (uint32_t i = 0; i < WW_MERGE_HELD; i++) {
            /* The output of an empty part may be anything. */
            total.elements[i] += part.top == -INFINITY ? 0 : part.elements[i] * weight;
        }
    }
    return total;
}

WW_DEVICE weighted load_part(const void *outputs, const float *lses, ww_dtype dtype, uint64_t row,
                             uint32_t head_size, uint32_t first) {
    weighted part = {lses[row], 1, {}};
#pragma unroll
    for (uint32_t i = 0; i < WW_MERGE_HELD; i++) {
        if (first + (32 * i) < head_size) {
            part.elements[i] = load_element(outputs, (row * head_size) + first + (32 * i), dtype);
        }
    }
    return part;
}

/* A warp's share of a row: every `ways`-th part, from `way` on. */
struct merge_task {
    uint32_t row;
    uint32_t first; /* element */
    uint32_t way;
    uint32_t span;
    uint32_t member; /* among the rows that share the span */
};

template <bool f32>
WW_DEVICE weighted add_parts(weighted total, const ww_merge_job &job, const merge_task &task) {
    constexpr uint32_t in_flight = f32 ? WW_MERGE_IN_FLIGHT : 1;
    const ww_attention_parts &parts = job.parts;
    ww_part_span span = job.spans ? job.spans[task.span] : ww_part_span{0, parts.count};
#pragma unroll 1
    for (uint32_t next = task.way; next < span.count; next += in_flight * job.ways) {
        weighted loaded[in_flight + 1];
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t part = next + (i * job.ways);
            uint64_t row =
                ((uint64_t)(span.first + min(part, span.count - 1)) * job.group) + task.member;
            loaded[i] = load_part(parts.outputs, parts.lses, f32 ? WW_DTYPE_F32 : parts.dtype, row,
                                  parts.head_size, task.first);
            loaded[i].top = part < span.count ? loaded[i].top : -INFINITY;
        }
        loaded[in_flight] = total;
        total = sum_of(loaded);
    }
    return total;
}

WW_DEVICE void store_merged(const ww_merge_job &job, const merge_task &task,
                            const weighted &total) {
    float factor = total.sum == 0 ? 0 : __fdividef(1, total.sum);
#pragma unroll
    for (uint32_t i = 0; i < WW_MERGE_HELD; i++) {
        uint32_t element = task.first + (32 * i);
        if (element < job.parts.head_size) {
            store_element(job.output, ((uint64_t)task.row * job.parts.head_size) + element,
                          job.dtype, total.elements[i] * factor);
        }
    }
    if (job.lse && task.first == 0) {
        job.lse[task.row] = total.top + __logf(total.sum);
    }
}

extern "C" __global__ void __launch_bounds__(32 * WW_MERGE_WARPS)
    ww_merge(const __grid_constant__ ww_merge_job job) {
    __shared__ weighted by_thread[32 * WW_MERGE_WARPS];
    const uint32_t head_size = job.parts.head_size;
    const uint32_t pieces = (head_size + WW_MERGE_ELEMENTS - 1) / WW_MERGE_ELEMENTS;
    const uint64_t unit = (((uint64_t)blockIdx.x * blockDim.x) + threadIdx.x) / 32 / job.ways;
    const bool wanted = unit / pieces < job.parts.rows;
    const auto row = (uint32_t)(unit / pieces);
    const merge_task task = {row,
                             (uint32_t)(unit % pieces * WW_MERGE_ELEMENTS) + (threadIdx.x % 32),
                             threadIdx.x / 32 % job.ways, row / job.group, row % job.group};
    admit_next_kernel();
    await_previous_kernel();
    weighted total = WW_NO_PART;
    if (wanted && task.way == 0 && job.carried) {
        total = load_part(job.carried, job.carried_lse, WW_DTYPE_F32, row, head_size, task.first);
    }
    if (wanted) {
        total = job.parts.dtype == WW_DTYPE_F32 ? add_parts<true>(total, job, task)
                                                : add_parts<false>(total, job, task);
    }
    if (job.ways > 1) {
        by_thread[threadIdx.x] = total;
        __syncthreads();
        weighted ways[WW_MERGE_WARPS];
#pragma unroll
        for (uint32_t i = 0; i < WW_MERGE_WARPS; i++) {
            ways[i] =
                task.way == 0 && i < job.ways ? by_thread[threadIdx.x + (32 * i)] : WW_NO_PART;
        }
        total = sum_of(ways);
    }
    if (wanted && task.way == 0) {
        store_merged(job, task, total);
    }
}
