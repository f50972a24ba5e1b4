#include "kv/host_vectors.h"

#include "codec/floats.h"

/* Sums are kept in this many lanes, since the compiler may not reorder a single one. */
#define LANES 16

WW_INLINE float from_bf16(uint16_t half) {
    return ww_float_of((int32_t)((uint32_t)half << 16));
}

/* Its bits, moved up, are those of an F16 that is 256 times smaller. */
WW_INLINE float from_fp8(uint8_t code) {
    int32_t magnitude = code & 0x7F;
    int32_t half = ww_select(magnitude == 0x7F, 0x7E00, magnitude << 7) | (code & 0x80) << 8;
    return ww_float_of((int32_t)ww_from_f16((uint16_t)half)) * 256;
}

WW_INLINE float total_of(float *lanes) {
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        for (size_t lane = 0; lane < half; lane++) {
            lanes[lane] += lanes[lane + half];
        }
    }
    return lanes[0];
}

void ww_vector_widen(float *restrict wide, const void *restrict vector, ww_dtype dtype,
                     size_t size) {
    const uint16_t *halves = vector;
    if (dtype == WW_DTYPE_BF16) {
        for (size_t i = 0; i < size; i++) {
            wide[i] = from_bf16(halves[i]);
        }
    } else if (dtype == WW_DTYPE_F16) {
        for (size_t i = 0; i < size; i++) {
            wide[i] = ww_float_of((int32_t)ww_from_f16(halves[i]));
        }
    } else if (dtype == WW_DTYPE_F8_E4M3) {
        for (size_t i = 0; i < size; i++) {
            wide[i] = from_fp8(((const uint8_t *)vector)[i]);
        }
    } else {
        memcpy(wide, vector, size * sizeof *wide);
    }
}

void ww_vector_narrow(void *restrict vector, ww_dtype dtype, const float *restrict wide,
                      float factor, size_t size) {
    uint16_t *halves = vector;
    if (dtype == WW_DTYPE_BF16) {
        for (size_t i = 0; i < size; i++) {
            halves[i] = ww_to_bf16((uint32_t)ww_bits_of(wide[i] * factor));
        }
    } else if (dtype == WW_DTYPE_F16) {
        for (size_t i = 0; i < size; i++) {
            halves[i] = ww_to_f16((uint32_t)ww_bits_of(wide[i] * factor));
        }
    } else {
        for (size_t i = 0; i < size; i++) {
            ((float *)vector)[i] = wide[i] * factor;
        }
    }
}

float ww_vector_quantise(uint8_t *restrict codes, const float *restrict wide, size_t size) {
    int32_t largest = 0;
    for (size_t i = 0; i < size; i++) {
        int32_t magnitude = ww_magnitude((uint32_t)ww_bits_of(wide[i]));
        magnitude = ww_select(magnitude < WW_F32_INFINITY, magnitude, 0);
        largest = magnitude > largest ? magnitude : largest;
    }
    float scale = ww_float_of(largest) / WW_FP8_LARGEST;
    float divisor = scale == 0 ? 1 : scale;
    for (size_t i = 0; i < size; i++) {
        codes[i] = ww_to_fp8((uint32_t)ww_bits_of(wide[i]), divisor);
    }
    return scale;
}

float ww_vector_dot(const float *one, const float *other, size_t size) {
    float lanes[LANES] = {0};
    for (size_t i = 0; i < size; i += LANES) {
#pragma GCC unroll 16
        for (size_t lane = 0; lane < LANES; lane++) {
            lanes[lane] += one[i + lane] * other[i + lane];
        }
    }
    return total_of(lanes);
}

float ww_vector_bound(const float *query, const uint16_t *largest, const uint16_t *smallest,
                      size_t size) {
    float corner[WW_MOST_HEAD_SIZE] = {0};
    for (size_t i = 0; i < size; i++) {
        corner[i] = from_bf16((uint16_t)ww_select(query[i] < 0, smallest[i], largest[i]));
    }
    return ww_vector_dot(query, corner, size);
}

void ww_vector_blend(float *restrict sum, float kept, const float *restrict vector, float weight,
                     size_t size) {
    for (size_t i = 0; i < size; i++) {
        sum[i] = (kept * sum[i]) + (weight * vector[i]);
    }
}
