/* docs/packed.md and the rules of rounding, read literally. Nothing here is shared with src/. */
#ifndef WW_TESTS_CODEC_REFERENCE_H
#define WW_TESTS_CODEC_REFERENCE_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/codec.h"

/* Most of the test's time is spent here, where the sanitizers have nothing to find. */
#define REFERENCE __attribute__((no_sanitize("address", "undefined"))) static

REFERENCE uint32_t up_to_16(uint32_t size) {
    return (size + 15) / 16 * 16;
}

REFERENCE uint32_t element_at(const uint8_t *bytes, unsigned width) {
    uint32_t element = 0;
    for (unsigned i = 0; i < width; i++) {
        element |= (uint32_t)bytes[i] << 8 * i;
    }
    return element;
}

REFERENCE void set_element(uint8_t *bytes, unsigned width, uint32_t element) {
    for (unsigned i = 0; i < width; i++) {
        bytes[i] = (uint8_t)(element >> 8 * i);
    }
}

/* Part 0 is the symbol, and the others are the planes. */
REFERENCE uint8_t part_of(uint32_t element, unsigned width, unsigned part) {
    uint32_t high = width == 4 ? element >> 16 : element;
    return (uint8_t)(width == 1  ? element
                     : part == 0 ? high >> 7
                     : part == 1 ? (high >> 15 << 7) | (high & 127)
                     : part == 2 ? element >> 8
                                 : element);
}

REFERENCE uint32_t element_of(const uint8_t parts[4], unsigned width) {
    uint32_t high = (uint32_t)(parts[1] >> 7 << 15 | parts[0] << 7 | (parts[1] & 127));
    return width == 1 ? parts[0] : width == 2 ? high : high << 16 | parts[2] << 8 | parts[3];
}

typedef struct merge_item {
    uint32_t weight;
    int symbol; /* -1 for a sum */
} merge_item;

/* After all that weigh no more. */
REFERENCE void insert_item(merge_item *list, size_t *size, merge_item item) {
    size_t at = (*size)++;
    for (; at > 0 && list[at - 1].weight > item.weight; at--) {
        list[at] = list[at - 1];
    }
    list[at] = item;
}

REFERENCE void reference_lengths(uint8_t lengths[256], const uint32_t counts[256]) {
    static merge_item lists[10][512];
    size_t sizes[10] = {0};
    for (int symbol = 0; symbol < 256; symbol++) {
        lengths[symbol] = 0;
        if (counts[symbol]) {
            insert_item(lists[0], &sizes[0], (merge_item){counts[symbol], symbol});
        }
    }
    for (int list = 1; list < 10; list++) {
        memcpy(lists[list], lists[0], sizes[0] * sizeof(merge_item));
        sizes[list] = sizes[0];
        for (size_t i = 0; i + 1 < sizes[list - 1]; i += 2) {
            uint32_t sum = lists[list - 1][i].weight + lists[list - 1][i + 1].weight;
            insert_item(lists[list], &sizes[list], (merge_item){sum, -1});
        }
    }
    size_t taken = 2 * sizes[0] - 2;
    for (int list = 9; list >= 0; list--) {
        size_t sums = 0;
        for (size_t i = 0; i < taken; i++) {
            if (lists[list][i].symbol < 0) {
                sums++;
            } else {
                lengths[lists[list][i].symbol]++;
            }
        }
        taken = 2 * sums;
    }
}

/* Each code has a 1 before it, which marks its length. Returns whether the code is complete. */
REFERENCE bool reference_codes(uint32_t codes[256], const uint8_t lengths[256]) {
    uint32_t next = 1;
    for (unsigned length = 1; length <= 10; length++) {
        next *= 2;
        for (unsigned symbol = 0; symbol < 256; symbol++) {
            if (lengths[symbol] == length) {
                codes[symbol] = next++;
            }
        }
    }
    return next == 2048;
}

/* Where a stream's next element is. */
REFERENCE uint32_t next_in_stream(uint32_t at, unsigned width) {
    return (at + width) % 16 ? at + width : at + width + 127 * 16;
}

/* `stored` has room for twice a chunk. The size is of no use if a stream is too long. */
REFERENCE uint32_t reference_code(uint8_t *stored, uint32_t *longest_stream, const uint8_t *plain,
                                  uint32_t size, unsigned width) {
    uint32_t counts[256] = {0};
    uint32_t codes[256] = {0};
    uint8_t lengths[256];
    memset(stored, 0, 2 * size + 512);
    stored[0] = 255;
    for (uint32_t at = 0; at < size; at += width) {
        uint8_t symbol = part_of(element_at(plain + at, width), width, 0);
        counts[symbol]++;
        stored[0] = symbol < stored[0] ? symbol : stored[0];
        stored[1] = symbol > stored[1] ? symbol : stored[1];
    }
    reference_lengths(lengths, counts);
    reference_codes(codes, lengths);
    for (int i = 0; i <= stored[1] - stored[0]; i++) {
        stored[132 + i / 2] |= lengths[stored[0] + i] << i % 2 * 4;
    }
    uint32_t end = 133 + (stored[1] - stored[0]) / 2;
    *longest_stream = 0;
    for (uint32_t stream = 0; stream < 128; stream++) {
        uint32_t bits = 0;
        for (uint32_t at = 16 * stream; at < size; at = next_in_stream(at, width)) {
            uint8_t symbol = part_of(element_at(plain + at, width), width, 0);
            for (unsigned bit = lengths[symbol]; bit-- > 0; bits++) {
                stored[end + bits / 8] |= (codes[symbol] >> bit & 1) << (7 - bits % 8);
            }
        }
        uint32_t bytes = (bits + 7) / 8;
        stored[4 + stream] = (uint8_t)bytes;
        *longest_stream = bytes > *longest_stream ? bytes : *longest_stream;
        end += bytes;
    }
    end = up_to_16(end);
    for (unsigned plane = 0; plane + 1 < width; plane++) {
        for (uint32_t at = 0; at < size; at += width) {
            stored[end + at / width] = part_of(element_at(plain + at, width), width, plane + 1);
            stored[2] |= (stored[end + at / width] != 0) << plane;
        }
        end += stored[2] >> plane ? up_to_16(size / width) : 0;
    }
    return end;
}

REFERENCE uint32_t reference_pack(uint8_t *stored, const uint8_t *plain, uint32_t size,
                                  unsigned width) {
    uint32_t longest_stream = 0;
    uint32_t coded = reference_code(stored, &longest_stream, plain, size, width);
    if (longest_stream <= 255 && coded < up_to_16(size)) {
        return coded;
    }
    memset(stored, 0, up_to_16(size));
    memcpy(stored, plain, size);
    return up_to_16(size);
}

/* For each code, with a 1 before it, one more than its symbol. */
REFERENCE bool reference_read_code(uint16_t symbols[2048], const uint8_t *stored) {
    uint8_t lengths[256] = {0};
    uint32_t codes[256] = {0};
    for (int i = 0; i <= stored[1] - stored[0]; i++) {
        lengths[stored[0] + i] = stored[132 + i / 2] >> i % 2 * 4 & 15;
        if (lengths[stored[0] + i] > 10) {
            return false;
        }
    }
    if (stored[0] == stored[1]) {
        symbols[1] = stored[0] + 1;
        return lengths[stored[0]] == 0;
    }
    bool complete = reference_codes(codes, lengths);
    for (unsigned symbol = 0; complete && symbol < 256; symbol++) {
        symbols[codes[symbol]] = (uint16_t)(symbol + 1);
    }
    return complete;
}

/* Returns whether the chunk is well formed. */
REFERENCE bool reference_unpack(uint8_t *plain, uint32_t size, unsigned width,
                                const uint8_t *stored, uint32_t stored_size) {
    if (stored_size == up_to_16(size)) {
        memcpy(plain, stored, size);
        return true;
    }
    uint16_t symbols[2048] = {0};
    uint32_t start = 133 + (stored[1] - stored[0]) / 2;
    if (stored[0] > stored[1] || stored[2] >= 1 << (width - 1) || stored[3] ||
        start > stored_size || !reference_read_code(symbols, stored)) {
        return false;
    }
    uint32_t end = start;
    for (unsigned stream = 0; stream < 128; stream++) {
        end += stored[4 + stream];
    }
    end = up_to_16(end);
    uint32_t planes_at[3] = {0};
    for (unsigned plane = 0; plane < 3; plane++) {
        planes_at[plane] = stored[2] >> plane & 1 ? end : 0;
        end += planes_at[plane] ? up_to_16(size / width) : 0;
    }
    for (uint32_t stream = 0; stream < 128 && end == stored_size; start += stored[4 + stream++]) {
        uint32_t bits = 0;
        for (uint32_t at = 16 * stream; at < size; at = next_in_stream(at, width)) {
            uint32_t code = 1;
            for (; !symbols[code]; bits++) {
                if (bits == 8U * stored[4 + stream]) {
                    return false;
                }
                code = 2 * code + (stored[start + bits / 8] >> (7 - bits % 8) & 1);
            }
            uint8_t parts[4] = {(uint8_t)(symbols[code] - 1)};
            for (unsigned plane = 0; plane < 3; plane++) {
                parts[plane + 1] = planes_at[plane] ? stored[planes_at[plane] + at / width] : 0;
            }
            set_element(plain + at, width, element_of(parts, width));
        }
        if ((bits + 7) / 8 != stored[4 + stream]) {
            return false;
        }
    }
    return end == stored_size;
}

/* The fewest bits in which any code of at most 10 bits gives the counts, by dynamic programming
 * over the depth, the leaves placed, and the nodes free at that depth. */
REFERENCE uint32_t fewest_bits(const uint32_t counts[256]) {
    static uint32_t best[2][257][257];
    merge_item leaves[256];
    size_t count = 0;
    for (int symbol = 0; symbol < 256; symbol++) {
        if (counts[symbol]) {
            insert_item(leaves, &count, (merge_item){counts[symbol], symbol});
        }
    }
    const uint32_t never = UINT32_MAX / 2;
    for (uint32_t depth = 10; depth > 0; depth--) {
        for (size_t left = 1; left <= count; left++) {
            best[depth % 2][left][0] = never;
            for (size_t nodes = 1; nodes <= left; nodes++) {
                uint32_t here =
                    depth * leaves[left - 1].weight + best[depth % 2][left - 1][nodes - 1];
                size_t children = 2 * nodes < left ? 2 * nodes : left;
                uint32_t deeper = depth < 10 ? best[1 - depth % 2][left][children] : never;
                best[depth % 2][left][nodes] = here < deeper ? here : deeper;
            }
        }
    }
    return count < 2 ? 0 : best[1][count][2];
}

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
