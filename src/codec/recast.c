#include <string.h>

#include <warpway/transform.h>

#include "codec/codec.h"

#define SIGN 0x80000000U
#define INFINITE 0x7F800000U

static float as_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static uint32_t as_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static uint32_t widen(const uint8_t *element, uint32_t from) {
    uint32_t bits = 0;
    memcpy(&bits, element, WW_ELEMENT_BYTES(from));
    if (from != WW_ELEMENT_F16) {
        return from == WW_ELEMENT_F32 ? bits : bits << 16;
    }
    uint32_t size = bits & 0x7FFF;
    size = size >= 0x7C00 ? size << 13 | INFINITE | (size > 0x7C00) << 22
           : size < 0x400 ? as_bits((float)size * 0x1p-24F)
                          : (size << 13) + (112U << 23);
    return (bits << 16 & SIGN) | size;
}

static uint32_t round_off(uint32_t bits, unsigned count) {
    return (bits + (1U << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

static uint32_t narrow(uint32_t bits, uint32_t to) {
    uint32_t size = bits & ~SIGN;
    if (to != WW_ELEMENT_F16) {
        return to == WW_ELEMENT_F32 ? bits : size > INFINITE ? 0x7FC0 : round_off(bits, 16);
    }
    size = size > INFINITE      ? 0x7E00 | (size >> 13 & 0x3FF)
           : size >= 143U << 23 ? 0x7C00
           : size < 113U << 23  ? as_bits(as_float(size) + 0.5F) - as_bits(0.5F)
                                : round_off(size - (112U << 23), 13);
    return (bits >> 16 & 0x8000) | size;
}

static uint8_t quantise(uint32_t bits, float scale) {
    if ((bits & ~SIGN) >= INFINITE) {
        return 0x7F;
    }
    uint32_t size = as_bits(as_float(bits & ~SIGN) / scale);
    size = size >= as_bits(448.0F) ? 0x7E
           : size < 121U << 23     ? as_bits(as_float(size) + 0x1p14F) - as_bits(0x1p14F)
                                   : round_off(size - (120U << 23), 20);
    return (uint8_t)((bits >> 24 & 0x80) | size);
}

static void quantise_block(const ww_recast *recast, uint64_t top, uint64_t left) {
    const uint8_t *source = (const uint8_t *)recast->source;
    uint64_t width = WW_ELEMENT_BYTES(recast->from);
    uint32_t largest = 0;
    for (uint64_t r = top; r < recast->rows && r < top + WW_SCALE_BLOCK; r++) {
        for (uint64_t c = left; c < recast->columns && c < left + WW_SCALE_BLOCK; c++) {
            uint32_t size =
                widen(source + r * recast->source_pitch + c * width, recast->from) & ~SIGN;
            largest = size < INFINITE && size > largest ? size : largest;
        }
    }
    float scale = as_float(largest) / 448.0F;
    scale = !largest ? 1.0F : scale < 0x1p-126F ? 0x1p-126F : scale;
    ((float *)(recast->scales +
               top / WW_SCALE_BLOCK * recast->scales_pitch))[left / WW_SCALE_BLOCK] = scale;
    for (uint64_t r = top; r < recast->rows && r < top + WW_SCALE_BLOCK; r++) {
        for (uint64_t c = left; c < recast->columns && c < left + WW_SCALE_BLOCK; c++) {
            ((uint8_t *)recast->destination)[r * recast->destination_pitch + c] =
                quantise(widen(source + r * recast->source_pitch + c * width, recast->from), scale);
        }
    }
}

void ww_recast_on_host(const ww_recast *recast) {
    if (recast->to == WW_ELEMENT_FP8_BLOCKS) {
        for (uint64_t top = 0; top < recast->rows; top += WW_SCALE_BLOCK) {
            for (uint64_t left = 0; left < recast->columns; left += WW_SCALE_BLOCK) {
                quantise_block(recast, top, left);
            }
        }
        return;
    }
    for (uint64_t r = 0; r < recast->rows; r++) {
        const uint8_t *source = (const uint8_t *)(recast->source + r * recast->source_pitch);
        uint8_t *destination = (uint8_t *)(recast->destination + r * recast->destination_pitch);
        if (recast->from == recast->to) {
            memcpy(destination, source, recast->columns * WW_ELEMENT_BYTES(recast->from));
            continue;
        }
        for (uint64_t c = 0; c < recast->columns; c++) {
            uint32_t bits = narrow(widen(source + c * WW_ELEMENT_BYTES(recast->from), recast->from),
                                   recast->to);
            memcpy(destination + c * WW_ELEMENT_BYTES(recast->to), &bits,
                   WW_ELEMENT_BYTES(recast->to));
        }
    }
}
