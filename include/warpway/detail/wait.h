/* Waits and tests on a word of the PE's own heap. Each that succeeds is an acquire. */
#ifndef WARPWAY_DETAIL_WAIT_H
#define WARPWAY_DETAIL_WAIT_H

#include <warpway/detail/check.h>
#include <warpway/detail/fault.h>

WWI_PURE bool wwi_holds(uint64_t word, ww_dtype dtype, ww_comparison comparison, uint64_t value) {
    /* At the top of 64 bits, and with the sign bit flipped, every type compares as unsigned. */
    unsigned shift = (64 - (8 * wwi_dtype_size(dtype))) % 64;
    uint64_t flip = wwi_is_signed(dtype) ? UINT64_C(1) << 63 : 0;
    uint64_t a = (word << shift) ^ flip;
    uint64_t b = (value << shift) ^ flip;
    switch (comparison) {
    case WW_EQ:
        return a == b;
    case WW_NE:
        return a != b;
    case WW_GT:
        return a > b;
    case WW_LE:
        return a <= b;
    case WW_LT:
        return a < b;
    default:
        return a >= b;
    }
}

/* Polls for a while, in a loop that holds nothing else. */
WWI_FN bool wwi_poll(uint64_t *bits, const void *word, ww_dtype dtype, ww_comparison comparison,
                     uint64_t value) {
    WWI_ROLLED
    for (int polls = 0; polls < WWI_POLLS_PER_LOOK; polls++) {
        *bits = wwi_acquire(word, wwi_dtype_size(dtype));
        if (wwi_holds(*bits, dtype, comparison, value)) {
            return true;
        }
    }
    return false;
}

WWI_FN ww_status wwi_wait(uint64_t *seen, const ww_pe *pe, ww_scope scope, const void *word,
                          ww_dtype dtype, ww_comparison comparison, uint64_t value, int from) {
    wwi_fault fault = wwi_check_wait(pe, word, dtype, comparison, from);
    if (!WWI_LIKELY(!fault)) {
        return wwi_refuse(pe, fault, WWI_WAIT, from);
    }
    wwi_converge(scope);
    ww_status status = WW_OK;
    uint64_t bits = 0;
    if (wwi_rank(scope) == 0 && !WWI_LIKELY(wwi_poll(&bits, word, dtype, comparison, value))) {
        wwi_patience patience = WWI_ZERO;
        uint64_t doom = 0;
        while (status == WW_OK && !wwi_poll(&bits, word, dtype, comparison, value)) {
            status = doom ? wwi_fail_with(pe, doom) : WW_OK;
            doom = doom ? doom : wwi_idle(pe, &patience, WWI_WAIT, from);
        }
    }
    if (seen) {
        *seen = wwi_share(scope, bits);
    }
    return wwi_verdict(pe, scope, status);
}

WWI_FN ww_status wwi_test(const ww_pe *pe, ww_scope scope, const void *word, ww_dtype dtype,
                          ww_comparison comparison, uint64_t value) {
    wwi_fault fault = wwi_check_wait(pe, word, dtype, comparison, WW_ANY_PE);
    if (fault) {
        return wwi_refuse(pe, fault, WWI_TEST, WW_ANY_PE);
    }
    wwi_converge(scope);
    bool met = wwi_rank(scope) == 0 &&
               wwi_holds(wwi_acquire(word, wwi_dtype_size(dtype)), dtype, comparison, value);
    return wwi_any(scope, met) ? WW_OK : WW_PENDING;
}

#endif
