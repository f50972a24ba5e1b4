/* Waits and tests on a word of the PE's own heap. Each that succeeds is an acquire. */
#ifndef WARPWAY_DETAIL_WAIT_H
#define WARPWAY_DETAIL_WAIT_H

#include <warpway/detail/word.h>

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

typedef struct wwi_condition {
    const void *word;
    ww_dtype dtype;
    ww_comparison comparison;
    uint64_t value;
} wwi_condition;

WWI_OUTLINED wwi_outcome wwi_wait_long(const ww_pe *pe, wwi_condition wanted, int from,
                                       wwi_fault fault) {
    wwi_outcome seen = {fault ? wwi_refuse(pe, fault, WWI_WAIT, from) : WW_OK, 0};
    wwi_patience patience = WWI_ZERO;
    while (seen.status == WW_OK) {
        uint64_t doom = wwi_idle(pe, &patience, WWI_WAIT, from);
        WWI_ROLLED
        for (int polls = 0; polls < WWI_POLLS_PER_LOOK; polls++) {
            seen.bits = wwi_peek(wanted.word, wwi_dtype_size(wanted.dtype));
            if (wwi_holds(seen.bits, wanted.dtype, wanted.comparison, wanted.value)) {
                return seen;
            }
        }
        seen.status = doom ? wwi_fail_with(pe, doom) : WW_OK;
    }
    return seen;
}

/* A short wait passes a single branch on its way out. Bad arguments leave by the long one, having
 * polled a word that is safe to read. */
WWI_FN ww_status wwi_wait(uint64_t *seen, const ww_pe *pe, ww_scope scope, const void *word,
                          ww_dtype dtype, ww_comparison comparison, uint64_t value, int from) {
    wwi_fault fault = wwi_check_wait(pe, word, dtype, comparison, from);
    wwi_condition wanted = {fault ? &wwi_state_of(pe)->timeout_ns : word, dtype, comparison, value};
    wwi_outcome outcome = {WW_OK, 0};
    wwi_converge(scope);
    if (wwi_rank(scope) == 0) {
        WWI_ROLLED
        for (int polls = WWI_POLLS_PER_LOOK;;) {
            outcome.bits = wwi_peek(wanted.word, wwi_dtype_size(dtype));
            if (WWI_LIKELY(wwi_holds(outcome.bits, dtype, comparison, value) & !fault)) {
                break;
            }
            if (!WWI_LIKELY(--polls > 0)) {
                outcome = wwi_wait_long(wwi_stored(pe), wanted, from, fault);
                break;
            }
        }
        wwi_acquire_peeked();
    }
    wwi_cft_acquire(pe);
    return wwi_conclude(seen, scope, outcome);
}

/* So that a loop of tests ends too, one that is not met looks at the heap's health during 4 us of
 * every millisecond. */
WWI_FN ww_status wwi_test(const ww_pe *pe, ww_scope scope, const void *word, ww_dtype dtype,
                          ww_comparison comparison, uint64_t value) {
    wwi_fault fault = wwi_check_wait(pe, word, dtype, comparison, WW_ANY_PE);
    if (fault) {
        return wwi_refuse(pe, fault, WWI_TEST, WW_ANY_PE);
    }
    wwi_converge(scope);
    wwi_outcome outcome = {WW_OK, 0};
    if (wwi_rank(scope) == 0 &&
        !wwi_holds(wwi_acquire(word, wwi_dtype_size(dtype)), dtype, comparison, value)) {
        ww_status failure = wwi_clock_ns() & 0xFF000
                                ? WW_OK
                                : wwi_fault_status(wwi_look(wwi_state_of(pe), 0, WW_ANY_PE, 0));
        outcome.status = failure == WW_OK ? WW_PENDING : failure;
    }
    wwi_cft_acquire(pe);
    return wwi_conclude(NULL, scope, outcome);
}

#endif
