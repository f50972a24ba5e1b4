/* Conversions of one number, to and from the bits of an F32. They have no branches, so that loops
 * of them vectorise, and they need the default rounding and denormals. */
#ifndef WW_CODEC_FLOATS_H
#define WW_CODEC_FLOATS_H

#include <string.h>

#include "codec/simd.h"

#define WW_F32_INFINITY 0x7F800000
#define WW_FP8_LARGEST 448.0F

WW_INLINE float ww_float_of(int32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

WW_INLINE int32_t ww_bits_of(float value) {
    int32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Signed, since more processors can compare such vectors. */
WW_INLINE int32_t ww_magnitude(uint32_t bits) {
    return (int32_t)(bits & INT32_MAX);
}

/* Given `?:`, the compiler moves arithmetic on floats into a branch, and then keeps the branch. */
WW_INLINE int32_t ww_select(bool condition, int32_t if_so, int32_t if_not) {
    return if_not ^ ((if_so ^ if_not) & -(int32_t)condition);
}

/* Rounds a magnitude to a format with fewer bits of both kinds, whose range it does not exceed.
 * Adding a power of two whose last bit is worth the result's does it, for denormals too. */
WW_INLINE int32_t ww_round_to(int32_t magnitude, int fraction_bits, int bias) {
    int32_t least_normal = (128 - bias) << 23;
    int32_t exponent = magnitude & WW_F32_INFINITY;
    exponent = exponent > least_normal ? exponent : least_normal;
    int32_t power = exponent + ((23 - fraction_bits) << 23);
    int32_t steps = ww_bits_of(ww_float_of(magnitude) + ww_float_of(power)) - power;
    return steps + ((exponent - least_normal) >> (23 - fraction_bits));
}

/* A NaN becomes quiet and keeps its payload, here and back. */
WW_INLINE uint32_t ww_from_f16(uint16_t half) {
    int32_t magnitude = half & 0x7FFF;
    int32_t bits = (magnitude << 13) + (112 << 23);
    bits += ww_select(magnitude >= 0x7C00, 112 << 23, 0);
    bits |= ww_select(magnitude > 0x7C00, 1 << 22, 0);
    bits = ww_select(magnitude < 0x400, ww_bits_of((float)magnitude * 0x1p-24F), bits);
    return (uint32_t)(half & 0x8000) << 16 | (uint32_t)bits;
}

WW_INLINE uint16_t ww_to_f16(uint32_t bits) {
    int32_t magnitude = ww_magnitude(bits);
    int32_t overflow = ww_bits_of(0x1p16F);
    int32_t half = ww_round_to(ww_select(magnitude < overflow, magnitude, overflow), 10, 15);
    half |= ww_select(magnitude > WW_F32_INFINITY, 0x200 | (magnitude >> 13 & 0x3FF), 0);
    return (uint16_t)((bits >> 16 & 0x8000) | (uint32_t)half);
}

WW_INLINE uint16_t ww_to_bf16(uint32_t bits) {
    uint32_t rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
    return (uint16_t)(ww_magnitude(bits) > WW_F32_INFINITY ? 0x7FC0 : rounded);
}

/* E4M3FN of the number divided by the scale. */
WW_INLINE uint8_t ww_to_fp8(uint32_t bits, float scale) {
    int32_t magnitude = ww_magnitude(bits);
    int32_t scaled = ww_bits_of(ww_float_of(magnitude) / scale);
    bool within = (uint32_t)scaled < (uint32_t)ww_bits_of(WW_FP8_LARGEST);
    int32_t code = ww_round_to(ww_select(within, scaled, ww_bits_of(WW_FP8_LARGEST)), 3, 7);
    return (uint8_t)ww_select(magnitude < WW_F32_INFINITY, code | (int32_t)(bits >> 24 & 0x80),
                              0x7F);
}

#endif
