#ifndef WW_BASE_NUMBERS_H
#define WW_BASE_NUMBERS_H

#include <stdint.h>

#define WW_KIB UINT64_C(1024)
#define WW_MIB (WW_KIB * WW_KIB)
#define WW_HUGE_PAGE (2 * WW_MIB)
#define WW_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t ww_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t ww_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

static inline int ww_compare(uint64_t a, uint64_t b) {
    return (a > b) - (a < b);
}

static inline uint64_t ww_round_down(uint64_t value, uint64_t step) {
    return value - (value % step);
}

static inline uint64_t ww_round_up(uint64_t value, uint64_t step) {
    return ww_round_down(value + step - 1, step);
}

static inline uint64_t ww_divide_up(uint64_t value, uint64_t step) {
    return (value + step - 1) / step;
}

#endif
