/* Arithmetic modulo CRC-32C's polynomial. As in the CRC's register, the top bit stands for x^0. */
#ifndef WW_KERNELS_POLYNOMIAL_H
#define WW_KERNELS_POLYNOMIAL_H

#include <stdint.h>

#ifdef __CUDACC__
#define WW_EITHER_SIDE static __host__ __device__ constexpr
#else
#define WW_EITHER_SIDE static inline
#endif

WW_EITHER_SIDE uint32_t ww_times_x(uint32_t value, int times) {
    for (int i = 0; i < times; i++) {
        value = (value >> 1) ^ (value & 1 ? 0x82F63B78 : 0);
    }
    return value;
}

WW_EITHER_SIDE uint32_t ww_times(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (int i = 0; i < 32; i++) {
        product ^= (a << i) & 0x80000000 ? b : 0;
        b = ww_times_x(b, 1);
    }
    return product;
}

/* The factor by which `bytes` more bytes multiply the register. */
WW_EITHER_SIDE uint32_t ww_factor_of(uint64_t bytes) {
    uint32_t factor = 0x80000000;
    for (uint32_t square = factor >> 8; bytes > 0; bytes /= 2) {
        factor = bytes % 2 ? ww_times(factor, square) : factor;
        square = ww_times(square, square);
    }
    return factor;
}

#endif
