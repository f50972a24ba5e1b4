/* Reductions of sixteen bytes at a time. Where the type and operation are constants this folds to
 * the bare instructions; elsewhere the choice hides behind the loads. */
#ifndef WARPWAY_DETAIL_ARITHMETIC_H
#define WARPWAY_DETAIL_ARITHMETIC_H

#include <warpway/detail/check.h>

#include <string.h>

/* F16 and BF16 are widened to F32: even elements in `low`, odd ones in `high`. */
typedef struct wwi_total {
    wwi_unit low;
    wwi_unit high;
} wwi_total;

WWI_FN float wwi_float_of(uint32_t bits) {
    float value = 0;
    memcpy(&value, &bits, sizeof value);
    return value;
}

WWI_FN uint32_t wwi_bits_of(float value) {
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* To nearest, ties to even. */
WWI_FN uint32_t wwi_to_bfloat(uint32_t bits) {
    bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
    return is_nan ? 0x7FFF : (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16;
}

WWI_FN wwi_total wwi_widen(wwi_unit unit, ww_dtype dtype) {
    wwi_total total = {unit, unit};
    if (dtype == WW_DTYPE_BF16) {
        WWI_UNROLL
        for (int i = 0; i < 4; i++) {
            total.low.words[i] <<= 16;
            total.high.words[i] &= 0xFFFF0000;
        }
    } else if (dtype == WW_DTYPE_F16) {
        WWI_UNROLL
        for (int i = 0; i < 4; i++) {
            total.low.words[i] = wwi_bits_of(wwi_from_half((uint16_t)unit.words[i]));
            total.high.words[i] = wwi_bits_of(wwi_from_half((uint16_t)(unit.words[i] >> 16)));
        }
    }
    return total;
}

WWI_FN wwi_unit wwi_round(wwi_total total, ww_dtype dtype) {
    wwi_unit unit = total.low;
    if (dtype == WW_DTYPE_BF16) {
        WWI_UNROLL
        for (int i = 0; i < 4; i++) {
            unit.words[i] = wwi_to_bfloat(unit.words[i]) | wwi_to_bfloat(total.high.words[i]) << 16;
        }
    } else if (dtype == WW_DTYPE_F16) {
        WWI_UNROLL
        for (int i = 0; i < 4; i++) {
            unit.words[i] = wwi_to_half(wwi_float_of(unit.words[i])) |
                            (uint32_t)wwi_to_half(wwi_float_of(total.high.words[i])) << 16;
        }
    }
    return unit;
}

/* A NaN in `a` stays, since it loses no comparison. */
#define WWI_EXTREME(a, b, op) (((op) == WW_MIN ? (b) < (a) : (b) > (a)) || (b) != (b) ? (b) : (a))

WWI_FN wwi_unit wwi_combine_floats(wwi_unit left, wwi_unit right, ww_reduce_op op) {
    if (op == WW_SUM) {
        WWI_UNROLL
        for (int i = 0; i < 4; i++) {
            left.words[i] = wwi_bits_of(wwi_float_of(left.words[i]) + wwi_float_of(right.words[i]));
        }
        return left;
    }
    WWI_UNROLL
    for (int i = 0; i < 4; i++) {
        float a = wwi_float_of(left.words[i]);
        float b = wwi_float_of(right.words[i]);
        left.words[i] = wwi_bits_of(WWI_EXTREME(a, b, op));
    }
    return left;
}

WWI_FN uint64_t wwi_combine_doubles(uint64_t left, uint64_t right, ww_reduce_op op) {
    double a = 0;
    double b = 0;
    memcpy(&a, &left, sizeof a);
    memcpy(&b, &right, sizeof b);
    a = op == WW_SUM ? a + b : WWI_EXTREME(a, b, op);
    memcpy(&left, &a, sizeof left);
    return left;
}

/* All the integers in 64 bits at once. */
WWI_FN uint64_t wwi_combine_integers(uint64_t a, uint64_t b, ww_dtype dtype, ww_reduce_op op) {
    unsigned size = wwi_dtype_size(dtype);
    uint64_t tops = size == 8   ? UINT64_C(0x8000000000000000)
                    : size == 4 ? UINT64_C(0x8000000080000000)
                    : size == 2 ? UINT64_C(0x8000800080008000)
                                : UINT64_C(0x8080808080808080);
    if (op == WW_SUM) {
        /* Without their top bits, no carry passes from one to the next. */
        return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
    }
    /* Where the top bits differ they decide, and otherwise the borrow from the rest does. */
    uint64_t rest_is_less = ~((a | tops) - (b & ~tops));
    uint64_t top_is_less = wwi_is_signed(dtype) ? a & ~b : ~a & b;
    uint64_t less = (top_is_less | (~(a ^ b) & rest_is_less)) & tops;
    uint64_t mask = less | (less - (less >> (((8 * size) - 1) % 64)));
    uint64_t keep = op == WW_MIN ? mask : ~mask;
    return (a & keep) | (b & ~keep);
}

WWI_FN uint64_t wwi_pair(uint32_t low, uint32_t high) {
    return low | (uint64_t)high << 32;
}

/* Adds member `rank`'s unit. The first is taken as it is. */
WWI_FN void wwi_accumulate(wwi_total *total, int rank, wwi_unit unit, ww_dtype dtype,
                           ww_reduce_op op) {
    wwi_total next = wwi_widen(unit, dtype);
    bool is_short = dtype == WW_DTYPE_F16 || dtype == WW_DTYPE_BF16;
    if (rank == 0) {
        *total = next;
    } else if (is_short || dtype == WW_DTYPE_F32) {
        total->low = wwi_combine_floats(total->low, next.low, op);
        if (is_short) {
            total->high = wwi_combine_floats(total->high, next.high, op);
        }
    } else {
        WWI_UNROLL
        for (int i = 0; i < 4; i += 2) {
            uint64_t a = wwi_pair(total->low.words[i], total->low.words[i + 1]);
            uint64_t b = wwi_pair(unit.words[i], unit.words[i + 1]);
            a = dtype == WW_DTYPE_F64 ? wwi_combine_doubles(a, b, op)
                                      : wwi_combine_integers(a, b, dtype, op);
            total->low.words[i] = (uint32_t)a;
            total->low.words[i + 1] = (uint32_t)(a >> 32);
        }
    }
}

#endif
