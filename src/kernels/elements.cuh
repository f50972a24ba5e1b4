/* Floating-point elements whose type is known only at run time, and pairs of them in a word. */
#pragma once

#include "kernels/ptx.cuh"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <warpway/dtype.h>

WW_DEVICE float widen(uint16_t half, ww_dtype dtype) {
    return dtype == WW_DTYPE_BF16 ? __uint_as_float((uint32_t)half << 16)
                                  : __half2float(__ushort_as_half(half));
}

WW_DEVICE uint16_t narrow(float value, ww_dtype dtype) {
    return dtype == WW_DTYPE_BF16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                                  : __half_as_ushort(__float2half_rn(value));
}

WW_DEVICE float load_element(const void *array, uint64_t index, ww_dtype dtype) {
    return dtype == WW_DTYPE_F32 ? ((const float *)array)[index]
                                 : widen(((const uint16_t *)array)[index], dtype);
}

WW_DEVICE void store_element(void *array, uint64_t index, ww_dtype dtype, float value) {
    if (dtype == WW_DTYPE_F32) {
        ((float *)array)[index] = value;
    } else {
        ((uint16_t *)array)[index] = narrow(value, dtype);
    }
}

template <typename To, typename From> WW_DEVICE To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

WW_DEVICE float2 widen_pair(uint32_t pair, ww_dtype dtype) {
    return {widen((uint16_t)pair, dtype), widen((uint16_t)(pair >> 16), dtype)};
}

template <bool bf16> WW_DEVICE uint32_t narrow_pair(float low, float high) {
    return bf16 ? same_bits<uint32_t>(__floats2bfloat162_rn(low, high))
                : same_bits<uint32_t>(__floats2half2_rn(low, high));
}

/* Four FP8 elements as two pairs of F16, which holds each exactly. */
WW_DEVICE uint2 widen_fp8(uint32_t four) {
    return {same_bits<uint32_t>(__nv_cvt_fp8x2_to_halfraw2((uint16_t)four, __NV_E4M3)),
            same_bits<uint32_t>(__nv_cvt_fp8x2_to_halfraw2((uint16_t)(four >> 16), __NV_E4M3))};
}

/* Over `lanes` neighbouring lanes. */
template <int lanes> WW_DEVICE float largest_among(float value) {
#pragma unroll
    for (int step = 1; step < lanes; step *= 2) {
        value = fmaxf(value, __shfl_xor_sync(WW_ALL_LANES, value, step));
    }
    return value;
}

template <int lanes, typename T> WW_DEVICE T sum_among(T value) {
#pragma unroll
    for (int step = 1; step < lanes; step *= 2) {
        value += __shfl_xor_sync(WW_ALL_LANES, value, step);
    }
    return value;
}

/* Over this lane and those below it. */
template <typename T> WW_DEVICE T running_sum(T value) {
#pragma unroll
    for (unsigned step = 1; step < 32; step *= 2) {
        T below = __shfl_up_sync(WW_ALL_LANES, value, step);
        value += threadIdx.x % 32 >= step ? below : 0;
    }
    return value;
}
