#include "elements.h"

#include <math.h>
#include <string.h>

unsigned element_size(ww_dtype dtype) {
    return ww_dtype_bits(dtype) / 8;
}

static unsigned fraction_bits(ww_dtype dtype) {
    switch (dtype) {
    case WW_DTYPE_F16:
        return 10;
    case WW_DTYPE_BF16:
        return 7;
    case WW_DTYPE_F32:
        return 23;
    case WW_DTYPE_F64:
        return 52;
    default:
        return 0;
    }
}

bool is_float(ww_dtype dtype) {
    return fraction_bits(dtype) != 0;
}

static uint64_t sign_bit(ww_dtype dtype) {
    return (uint64_t)1 << (ww_dtype_bits(dtype) - 1);
}

static uint64_t infinity(ww_dtype dtype) {
    return sign_bit(dtype) - ((uint64_t)1 << fraction_bits(dtype));
}

bool is_nan(ww_dtype dtype, uint64_t bits) {
    return is_float(dtype) && (bits & (sign_bit(dtype) - 1)) > infinity(dtype);
}

uint64_t ordinal(ww_dtype dtype, uint64_t bits) {
    bool is_signed = dtype == WW_DTYPE_I8 || dtype == WW_DTYPE_I16 || dtype == WW_DTYPE_I32 ||
                     dtype == WW_DTYPE_I64;
    return (is_signed ? bits ^ sign_bit(dtype) : bits) & (2 * sign_bit(dtype) - 1);
}

/* The exponents are the 16 below 2.0's, which for F16 takes in the subnormals. Bit 5 keeps clear
 * of zero, whose sign a minimum may choose freely. */
uint64_t tame(ww_dtype dtype, uint64_t noise, bool nans) {
    uint64_t two = sign_bit(dtype) >> 1;
    uint64_t span = (uint64_t)16 << fraction_bits(dtype);
    uint64_t bits = (noise & sign_bit(dtype)) | (two - span + noise % span) | 32;
    return nans && noise % 5 == 0 ? bits | infinity(dtype) : bits;
}

static double widen(ww_dtype dtype, uint64_t bits) {
    if (dtype == WW_DTYPE_F64) {
        double number = 0;
        memcpy(&number, &bits, sizeof number);
        return number;
    }
    if (dtype == WW_DTYPE_F16) {
        unsigned exponent = bits >> 10 & 31;
        uint64_t units = exponent ? (1024 + bits % 1024) << (exponent - 1) : bits % 1024;
        return (double)units * (bits & 0x8000 ? -0x1p-24 : 0x1p-24);
    }
    uint32_t word = dtype == WW_DTYPE_BF16 ? bits << 16 : bits;
    float number = 0;
    memcpy(&number, &word, sizeof number);
    return number;
}

/* To the nearest, with ties to even. */
static uint64_t narrow(ww_dtype dtype, double number) {
    if (dtype == WW_DTYPE_F64) {
        uint64_t bits = 0;
        memcpy(&bits, &number, sizeof bits);
        return bits;
    }
    if (dtype == WW_DTYPE_F16) {
        int exponent = fabs(number) < 0x1p-14 ? -14 : ilogb(number);
        uint64_t units = (uint64_t)rint(ldexp(fabs(number), 10 - exponent));
        return (signbit(number) ? 0x8000 : 0) + ((uint64_t)(exponent + 14) << 10) + units;
    }
    float single = (float)number;
    uint32_t word = 0;
    memcpy(&word, &single, sizeof word);
    return dtype == WW_DTYPE_BF16 ? (word + 0x7FFF + (word >> 16 & 1)) >> 16 : word;
}

static uint64_t combine_floats(ww_dtype dtype, ww_reduce_op op, const uint64_t *elements,
                               int count) {
    double total = 0;
    for (int i = 0; i < count; i++) {
        if (is_nan(dtype, elements[i])) {
            return elements[i];
        }
        double next = widen(dtype, elements[i]);
        if (op == WW_SUM) {
            total = dtype == WW_DTYPE_F64 ? total + next : (float)total + (float)next;
        } else if (i == 0 || (next < total) == (op == WW_MIN)) {
            total = next;
        }
    }
    return narrow(dtype, total);
}

uint64_t combine(ww_dtype dtype, ww_reduce_op op, const uint64_t *elements, int count) {
    if (is_float(dtype)) {
        return combine_floats(dtype, op, elements, count);
    }
    uint64_t total = elements[0];
    for (int i = 1; i < count; i++) {
        if (op == WW_SUM) {
            total += elements[i];
        } else if ((ordinal(dtype, elements[i]) < ordinal(dtype, total)) == (op == WW_MIN)) {
            total = elements[i];
        }
    }
    return total;
}
