#include <float.h>

#include <warpway/transform.h>

#include "codec/codec.h"
#include "codec/floats.h"

/* The caller's thread may flush denormals or round in another way, as PyTorch lets it. */
#if defined(__x86_64__)
#define DEFAULT_FLOAT_MODE 0x1F80
static uint64_t swap_float_mode(uint64_t mode) {
    uint64_t old = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr((unsigned)mode);
    return old;
}
#elif defined(__aarch64__)
#define DEFAULT_FLOAT_MODE 0
static uint64_t swap_float_mode(uint64_t mode) {
    uint64_t old = 0;
    __asm__ volatile("mrs %0, fpcr\n\tmsr fpcr, %1" : "=&r"(old) : "r"(mode) : "memory");
    return old;
}
#else
#error "Warpway runs on x86-64 and AArch64"
#endif

/* As the bits of an F32. */
WW_INLINE uint32_t element_at(const void *row, size_t i, ww_element from) {
    return from == WW_ELEMENT_F32   ? ((const uint32_t *)row)[i]
           : from == WW_ELEMENT_F16 ? ww_from_f16(((const uint16_t *)row)[i])
                                    : (uint32_t)((const uint16_t *)row)[i] << 16;
}

WW_INLINE void cast_row(void *restrict result, const void *restrict row, size_t count,
                        ww_element from, ww_element to) {
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = element_at(row, i, from);
        if (to == WW_ELEMENT_F32) {
            ((uint32_t *)result)[i] = bits;
        } else {
            ((uint16_t *)result)[i] = to == WW_ELEMENT_F16 ? ww_to_f16(bits) : ww_to_bf16(bits);
        }
    }
}

WW_INLINE const void *source_row(const ww_recast *recast, uint64_t row) {
    return (const void *)(recast->source + row * recast->source_pitch);
}

WW_INLINE void *result_row(const ww_recast *recast, uint64_t row) {
    return (void *)(recast->destination + row * recast->destination_pitch);
}

WW_INLINE void cast(const ww_recast *recast, ww_element from, ww_element to) {
    for (uint64_t row = 0; row < recast->rows; row++) {
        cast_row(result_row(recast, row), source_row(recast, row), recast->columns, from, to);
    }
}

/* Magnitudes rise with their bits, so these need no converting to be compared. */
WW_INLINE float largest_finite(const ww_recast *block, ww_element from) {
    int32_t largest = 0;
    int16_t largest_half = 0;
    int16_t half_infinity = from == WW_ELEMENT_F16 ? 0x7C00 : 0x7F80;
    for (uint64_t row = 0; row < block->rows; row++) {
        const void *elements = source_row(block, row);
        for (size_t i = 0; i < block->columns; i++) {
            if (from == WW_ELEMENT_F32) {
                int32_t size = ww_magnitude(((const uint32_t *)elements)[i]);
                size = ww_select(size < WW_F32_INFINITY, size, 0);
                largest = size > largest ? size : largest;
            } else {
                int16_t size = (int16_t)(((const uint16_t *)elements)[i] & INT16_MAX);
                size = (int16_t)(size & -(size < half_infinity));
                largest_half = (int16_t)(size > largest_half ? size : largest_half);
            }
        }
    }
    return ww_float_of(from == WW_ELEMENT_F32 ? largest
                                              : (int32_t)element_at(&largest_half, 0, from));
}

WW_INLINE void quantise_row(uint8_t *restrict result, const void *restrict row, size_t count,
                            ww_element from, float scale) {
    for (size_t i = 0; i < count; i++) {
        result[i] = ww_to_fp8(element_at(row, i, from), scale);
    }
}

/* Returns its scale. */
WW_INLINE float quantise_block(const ww_recast *block, ww_element from) {
    float largest = largest_finite(block, from);
    float scale = largest / WW_FP8_LARGEST;
    scale = largest == 0 ? 1 : scale < FLT_MIN ? FLT_MIN : scale;
    for (uint64_t row = 0; row < block->rows; row++) {
        quantise_row(result_row(block, row), source_row(block, row), block->columns, from, scale);
    }
    return scale;
}

static uint64_t side_of_block(uint64_t remaining) {
    return remaining < WW_SCALE_BLOCK ? remaining : WW_SCALE_BLOCK;
}

WW_INLINE void quantise(const ww_recast *recast, ww_element from) {
    ww_recast block = *recast;
    for (uint64_t top = 0; top < recast->rows; top += WW_SCALE_BLOCK) {
        float *scales = (float *)(recast->scales + top / WW_SCALE_BLOCK * recast->scales_pitch);
        block.rows = side_of_block(recast->rows - top);
        for (uint64_t left = 0; left < recast->columns; left += WW_SCALE_BLOCK) {
            block.source = (uintptr_t)source_row(recast, top) + left * WW_ELEMENT_BYTES(from);
            block.destination = (uintptr_t)result_row(recast, top) + left;
            block.columns = side_of_block(recast->columns - left);
            scales[left / WW_SCALE_BLOCK] = quantise_block(&block, from);
        }
    }
}

WW_INLINE void convert_from(const ww_recast *recast, ww_element from, ww_element one,
                            ww_element other) {
    if (recast->to == one) {
        cast(recast, from, one);
    } else if (recast->to == other) {
        cast(recast, from, other);
    } else {
        quantise(recast, from);
    }
}

WW_INLINE void convert(const ww_recast *recast) {
    if (recast->from == WW_ELEMENT_F32) {
        convert_from(recast, WW_ELEMENT_F32, WW_ELEMENT_F16, WW_ELEMENT_BF16);
    } else if (recast->from == WW_ELEMENT_F16) {
        convert_from(recast, WW_ELEMENT_F16, WW_ELEMENT_F32, WW_ELEMENT_BF16);
    } else {
        convert_from(recast, WW_ELEMENT_BF16, WW_ELEMENT_F32, WW_ELEMENT_F16);
    }
}

/* Not inlined, so that no arithmetic moves past the changes of mode. */
__attribute__((noinline)) static void convert_baseline(const ww_recast *recast) {
    convert(recast);
}

__attribute__((noinline)) WW_AVX2 static void convert_avx2(const ww_recast *recast) {
    convert(recast);
}

void ww_recast_using(const ww_recast *recast, bool avx2) {
    if (recast->from == recast->to) {
        for (uint64_t row = 0; row < recast->rows; row++) {
            memcpy(result_row(recast, row), source_row(recast, row),
                   recast->columns * WW_ELEMENT_BYTES(recast->from));
        }
        return;
    }
    uint64_t callers_mode = swap_float_mode(DEFAULT_FLOAT_MODE);
    (avx2 ? convert_avx2 : convert_baseline)(recast);
    swap_float_mode(callers_mode);
}

void ww_recast_on_host(const ww_recast *recast) {
    ww_recast_using(recast, ww_has_avx2());
}
