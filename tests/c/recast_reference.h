/* The rules of rounding, read literally. Nothing here is shared with src/. */
#ifndef WW_TESTS_RECAST_REFERENCE_H
#define WW_TESTS_RECAST_REFERENCE_H

#include "codec_support.h"

#include "kernels/codec.h"

typedef struct number_format {
    unsigned fraction_bits;
    unsigned bias;
    uint32_t ceiling; /* the code that the largest numbers get */
    uint32_t sign;
} number_format;

static const number_format formats[] = {[WW_ELEMENT_F32] = {23, 127, 0x7F800000, 0x80000000},
                                        [WW_ELEMENT_F16] = {10, 15, 0x7C00, 0x8000},
                                        [WW_ELEMENT_BF16] = {7, 127, 0x7F80, 0x8000},
                                        [WW_ELEMENT_FP8_BLOCKS] = {3, 7, 0x7E, 0x80}};

/* The size of a number. Infinity counts as the power of two whose place it has. */
REFERENCE double magnitude_of(uint32_t code, const number_format *format) {
    uint32_t one = 1U << format->fraction_bits;
    uint32_t exponent = (code & ~format->sign) >> format->fraction_bits;
    union {
        uint64_t bits;
        double value;
    } unit = {(uint64_t)(1023 + exponent + !exponent - format->bias - format->fraction_bits) << 52};
    return unit.value * ((code & (one - 1)) + (exponent ? one : 0));
}

REFERENCE uint32_t nearest_code(double magnitude, const number_format *format) {
    uint32_t below = 0;
    for (uint32_t step = format->sign / 2; step > 0; step /= 2) {
        if (below + step < format->ceiling && magnitude_of(below + step, format) <= magnitude) {
            below += step;
        }
    }
    double middle = (magnitude_of(below, format) + magnitude_of(below + 1, format)) / 2;
    return below + (magnitude > middle || (magnitude == middle && below % 2));
}

REFERENCE bool is_nan(uint32_t code, ww_element element) {
    return element >= WW_ELEMENT_F32 && element <= WW_ELEMENT_BF16 &&
           (code & ~formats[element].sign) > formats[element].ceiling;
}

REFERENCE uint32_t reference_cast(uint32_t code, ww_element from, ww_element to) {
    if (from == WW_ELEMENT_BYTE) {
        return code;
    }
    uint32_t sign = code & formats[from].sign ? formats[to].sign : 0;
    if ((code & ~formats[from].sign) >= formats[from].ceiling) {
        return sign | formats[to].ceiling | is_nan(code, from);
    }
    return sign | nearest_code(magnitude_of(code, &formats[from]), &formats[to]);
}

/* The block at the rectangle's corner. */
REFERENCE void reference_quantise(ww_recast block) {
    const number_format *from = &formats[block.from];
    unsigned width = WW_ELEMENT_BYTES(block.from);
    float largest = 0;
    float scale = 1;
    for (int pass = 0; pass < 2; pass++) {
        for (uint64_t row = 0; row < block.rows && row < 128; row++) {
            const uint8_t *source = (const uint8_t *)(block.source + row * block.source_pitch);
            uint8_t *result = (uint8_t *)(block.destination + row * block.destination_pitch);
            for (uint64_t column = 0; column < block.columns && column < 128; column++) {
                uint32_t code = element_at(source + column * width, width);
                float size = (float)magnitude_of(code, from);
                if ((code & ~from->sign) >= from->ceiling) {
                    result[column] = 0x7F;
                } else if (pass == 0) {
                    largest = size > largest ? size : largest;
                } else {
                    result[column] = (uint8_t)((code & from->sign ? 0x80 : 0) |
                                               nearest_code(size / scale, &formats[block.to]));
                }
            }
        }
        scale = largest == 0 ? 1 : largest / 448 < 0x1p-126F ? 0x1p-126F : largest / 448;
    }
    *(float *)block.scales = scale;
}

REFERENCE void reference_recast(ww_recast whole) {
    unsigned from = WW_ELEMENT_BYTES(whole.from);
    unsigned to = WW_ELEMENT_BYTES(whole.to);
    uint64_t step = whole.to == WW_ELEMENT_FP8_BLOCKS ? 128 : 1;
    for (uint64_t row = 0; row < whole.rows; row += step) {
        for (uint64_t column = 0; column < whole.columns; column += step) {
            ww_recast rest = whole;
            rest.source += row * whole.source_pitch + column * from;
            rest.destination += row * whole.destination_pitch + column * to;
            rest.scales += row / 128 * whole.scales_pitch + column / 128 * sizeof(float);
            rest.rows -= row;
            rest.columns -= column;
            if (whole.to == WW_ELEMENT_FP8_BLOCKS) {
                reference_quantise(rest);
            } else {
                uint32_t code = element_at((const uint8_t *)rest.source, from);
                set_element((uint8_t *)rest.destination, to,
                            reference_cast(code, whole.from, whole.to));
            }
        }
    }
}

#endif
