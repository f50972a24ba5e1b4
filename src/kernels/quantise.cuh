/* Quantises to FP8, a block of threads for each scale. The elements wait in registers while the
 * scale is found, so they are read once. docs/transforms.md gives the arithmetic. */
#pragma once

#include "kernels/recast.cuh"

#include <cfloat>
#include <cuda_fp8.h>

constexpr uint32_t scale_block = 128;
constexpr float largest_fp8 = 448;

/* Elements wait as the words that they came in. As floats, or even halves, they would spill. */
using words = lump<uint32_t, 4>;

template <typename From> static __device__ float2 two_of(const words &held, uint32_t pair) {
    if constexpr (std::is_same_v<From, float>) {
        return {__uint_as_float(held.elements[2 * pair]),
                __uint_as_float(held.elements[(2 * pair) + 1])};
    } else if constexpr (std::is_same_v<From, half>) {
        return __half22float2((const half2 &)held.elements[pair]);
    } else {
        return {__uint_as_float(held.elements[pair] << 16),
                __uint_as_float(held.elements[pair] & 0xFFFF0000)};
    }
}

/* Magnitudes compare as integers, and the bias makes those that are not finite negative. */
template <typename From, int count> static __device__ float largest_of(const words (&held)[count]) {
    constexpr bool wide = std::is_same_v<From, float>;
    constexpr uint32_t bias = wide ? 0x800000 : std::is_same_v<From, half> ? 0x4000400 : 0x800080;
    uint32_t largest = bias;
#pragma unroll
    for (int i = 0; i < 4 * count; i++) {
        uint32_t next = (held[i / 4].elements[i % 4] & (wide ? 0x7FFFFFFF : 0x7FFF7FFF)) + bias;
        largest = wide ? max((int)largest, (int)next) : __vmaxs2(largest, next);
    }
    float2 both = two_of<From>({{largest - bias}}, 0);
    return fmaxf(both.x, both.y);
}

static __device__ float settle_scale(float largest, float *result) {
    __shared__ float of_warps[WW_RECAST_THREADS / 32];
    for (int distance = 16; distance > 0; distance /= 2) {
        largest = fmaxf(largest, __shfl_xor_sync(0xFFFFFFFF, largest, distance));
    }
    if (threadIdx.x % 32 == 0) {
        of_warps[threadIdx.x / 32] = largest;
    }
    __syncthreads();
    for (float other : of_warps) {
        largest = fmaxf(largest, other);
    }
    float scale = largest > 0 ? fmaxf(largest / largest_fp8, FLT_MIN) : 1;
    if (threadIdx.x == 0) {
        *result = scale;
    }
    return scale;
}

static __device__ uint16_t to_fp8(float first, float second) {
    return __nv_cvt_float2_to_fp8x2({first, second}, __NV_SATFINITE, __NV_E4M3);
}

/* The steps of a division that remain once the reciprocal is known. They round as it does unless
 * the remainder underflows, keep the sign of a zero, and turn an infinity into a NaN. */
static __device__ float divide(float value, float scale, float reciprocal) {
    float estimate = value * reciprocal;
    return fmaf(-fmaf(estimate, scale, -value), reciprocal, estimate);
}

template <typename From> static __device__ float element_at(const ww_recast &tile, uint32_t at) {
    uint32_t column = at % scale_block;
    return column < tile.columns
               ? float(
                     ((const From *)(tile.source + (at / scale_block * tile.source_pitch)))[column])
               : 0;
}

template <typename From> static __device__ void store_elements(const ww_recast &tile, float scale) {
    uint32_t column = threadIdx.x % scale_block;
#pragma unroll 1
    for (uint32_t at = threadIdx.x; at < tile.rows * scale_block && column < tile.columns;
         at += WW_RECAST_THREADS) {
        float value = element_at<From>(tile, at);
        ((uint8_t *)(tile.destination + (at / scale_block * tile.destination_pitch)))[column] =
            (uint8_t)to_fp8(fmaf(value, 0, value / scale), 0);
    }
}

template <typename From> static __device__ void quantise_by_lumps(const ww_recast &tile) {
    constexpr uint32_t per_lump = 16 / sizeof(From);
    constexpr uint32_t row_step = WW_RECAST_THREADS * per_lump / scale_block;
    constexpr uint32_t count = scale_block / row_step;
    uint32_t row = threadIdx.x * per_lump / scale_block;
    uint32_t column = threadIdx.x * per_lump % scale_block;
    uint32_t rows = column < tile.columns ? (uint32_t)tile.rows : 0;
    uint64_t source = tile.source + (row * tile.source_pitch) + (column * sizeof(From));
    uint64_t destination = tile.destination + (row * tile.destination_pitch) + column;

    words loaded[count] = {};
#pragma unroll
    for (uint32_t i = 0; i < count; i++, source += row_step * tile.source_pitch) {
        if (row + (i * row_step) < rows) {
            loaded[i] = load_lump<words>((const void *)source);
        }
    }
    float scale = settle_scale(largest_of<From>(loaded), (float *)tile.scales);
    if (scale < 0x1p-60F) {
        store_elements<From>(tile, scale);
        return;
    }
    float reciprocal = 1 / scale;
#pragma unroll
    for (uint32_t i = 0; i < count; i++, destination += row_step * tile.destination_pitch) {
        lump<uint16_t, per_lump / 2> result;
#pragma unroll
        for (uint32_t pair = 0; pair < per_lump / 2; pair++) {
            float2 two = two_of<From>(loaded[i], pair);
            result.elements[pair] =
                to_fp8(divide(two.x, scale, reciprocal), divide(two.y, scale, reciprocal));
        }
        if (row + (i * row_step) < rows) {
            store_lump((void *)destination, result);
        }
    }
}

template <typename From> static __device__ void quantise_by_elements(const ww_recast &tile) {
    float largest = 0;
    for (uint32_t at = threadIdx.x; at < tile.rows * scale_block; at += WW_RECAST_THREADS) {
        float magnitude = fabsf(element_at<From>(tile, at));
        largest = magnitude <= FLT_MAX ? fmaxf(largest, magnitude) : largest;
    }
    store_elements<From>(tile, settle_scale(largest, (float *)tile.scales));
}

template <typename From> static __device__ void quantise_block(ww_recast tile, uint32_t block) {
    constexpr uint32_t per_lump = 16 / sizeof(From);
    uint32_t across = ((uint32_t)tile.columns + scale_block - 1) / scale_block;
    uint32_t row = block / across * scale_block;
    uint32_t column = block % across * scale_block;
    tile.source += (row * tile.source_pitch) + (column * sizeof(From));
    tile.destination += (row * tile.destination_pitch) + column;
    tile.scales += (block / across * tile.scales_pitch) + (block % across * sizeof(float));
    tile.rows = min((uint32_t)tile.rows - row, scale_block);
    tile.columns = min((uint32_t)tile.columns - column, scale_block);
    if (tile.columns % per_lump == 0 &&
        is_aligned<lump<From, per_lump>, lump<uint8_t, per_lump>>(tile)) {
        quantise_by_lumps<From>(tile);
    } else {
        quantise_by_elements<From>(tile);
    }
}

extern "C" __global__ void __launch_bounds__(WW_RECAST_THREADS, 4)
    ww_quantise_halves(const ww_recast_job job) {
    uint32_t block = 0;
    ww_recast recast = job.recasts[find_recast(block, job)];
    if (recast.from == WW_ELEMENT_BF16) {
        quantise_block<nv_bfloat16>(recast, block);
    } else {
        quantise_block<half>(recast, block);
    }
}

/* By itself, since it needs twice the registers. */
extern "C" __global__ void __launch_bounds__(WW_RECAST_THREADS)
    ww_quantise_floats(const ww_recast_job job) {
    uint32_t block = 0;
    ww_recast recast = job.recasts[find_recast(block, job)];
    quantise_block<float>(recast, block);
}
