/* The plain reference for reductions. Elements travel as their bits. */
#ifndef ELEMENTS_H
#define ELEMENTS_H

#include <warpway/team.h>

unsigned element_size(ww_dtype dtype);
bool is_float(ww_dtype dtype);
bool is_nan(ww_dtype dtype, uint64_t bits);
/* An integer's bits, as a number that orders as the integer does. */
uint64_t ordinal(ww_dtype dtype, uint64_t bits);

/* Makes noise a float whose sums are finite and inexact, or now and then a NaN. */
uint64_t tame(ww_dtype dtype, uint64_t noise, bool nans);

uint64_t combine(ww_dtype dtype, ww_reduce_op op, const uint64_t *elements, int count);

#endif
