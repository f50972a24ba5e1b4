/* Copies and casts rectangles. A step is 16 bytes of the wider side, so that both sides are
 * coalesced. The conversions are the instructions that PyTorch uses. */
#pragma once

#include "kernels/recast.cuh"

template <typename To, typename From> static __device__ To convert(From value) {
    if constexpr (std::is_same_v<To, From>) {
        return value;
    } else {
        return To(float(value));
    }
}

template <typename To, typename From, int count>
static __device__ lump<To, count> convert_lump(lump<From, count> source) {
    lump<To, count> result;
#pragma unroll
    for (int i = 0; i < count; i++) {
        result.elements[i] = convert<To>(source.elements[i]);
    }
    return result;
}

template <typename From, typename To>
static __device__ void cast_block(const ww_recast &recast, uint32_t block) {
    constexpr uint32_t in_flight = WW_CAST_STEPS_PER_BLOCK / WW_RECAST_THREADS;
    constexpr uint32_t per_step = 16 / (sizeof(From) > sizeof(To) ? sizeof(From) : sizeof(To));
    using source_lump = lump<From, per_step>;
    using result_lump = lump<To, per_step>;
    uint32_t columns = (uint32_t)recast.columns;
    uint32_t step = (block * WW_CAST_STEPS_PER_BLOCK) + threadIdx.x;
    uint32_t end = (block + 1) * WW_CAST_STEPS_PER_BLOCK;
    bool aligned = is_aligned<source_lump, result_lump>(recast);
    if (aligned && end * per_step <= columns) {
        source_lump loaded[in_flight];
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            loaded[i] = load_lump<source_lump>((const source_lump *)recast.source + step +
                                               (i * WW_RECAST_THREADS));
        }
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            store_lump((result_lump *)recast.destination + step + (i * WW_RECAST_THREADS),
                       convert_lump<To>(loaded[i]));
        }
        return;
    }
    uint32_t steps_per_row = (columns + per_step - 1) / per_step;
#pragma unroll 1
    for (end = min(end, steps_per_row * (uint32_t)recast.rows); step < end;
         step += WW_RECAST_THREADS) {
        uint32_t row = step / steps_per_row;
        uint32_t column = step % steps_per_row * per_step;
        const From *source = (const From *)(recast.source + (row * recast.source_pitch)) + column;
        To *result = (To *)(recast.destination + (row * recast.destination_pitch)) + column;
        if (aligned && column + per_step <= columns) {
            store_lump(result, convert_lump<To>(load_lump<source_lump>(source)));
            continue;
        }
#pragma unroll 1
        for (uint32_t i = 0; i < min(columns - column, per_step); i++) {
            result[i] = convert<To>(source[i]);
        }
    }
}

template <typename From, typename First, typename Second>
static __device__ void cast_to_either(const ww_recast &recast, uint32_t block, ww_element first) {
    if (recast.to == first) {
        cast_block<From, First>(recast, block);
    } else {
        cast_block<From, Second>(recast, block);
    }
}

extern "C" __global__ void __launch_bounds__(WW_RECAST_THREADS, 4)
    ww_cast(const ww_recast_job job) {
    uint32_t block = 0;
    ww_recast recast = job.recasts[find_recast(block, job)];
    if (recast.from == WW_ELEMENT_BF16) {
        cast_to_either<nv_bfloat16, float, half>(recast, block, WW_ELEMENT_F32);
    } else if (recast.from == WW_ELEMENT_F16) {
        cast_to_either<half, float, nv_bfloat16>(recast, block, WW_ELEMENT_F32);
    } else if (recast.from == WW_ELEMENT_F32) {
        cast_to_either<float, half, nv_bfloat16>(recast, block, WW_ELEMENT_F16);
    } else {
        cast_block<uint8_t, uint8_t>(recast, block);
    }
}
