/* Top-k on the CPU: a radix selection finds each row's k-th largest score a byte at a time. */
#include "kv/compute.h"

#include "base/numbers.h"
#include "codec/floats.h"

#define LEAST_STEP_SCORES 16384
#define SIGN 0x80000000U

typedef struct top_k_call {
    const ww_scores *scores;
    int32_t *indices;
    uint32_t k;
    size_t step_rows;
} top_k_call;

/* A number that rises with the score. One of 16 bits fills the upper half. */
WW_INLINE uint32_t rank_at(const void *scores, size_t i, ww_dtype dtype) {
    bool wide = dtype == WW_DTYPE_F32;
    uint32_t bits =
        wide ? ((const uint32_t *)scores)[i] : (uint32_t)((const uint16_t *)scores)[i] << 16;
    int32_t magnitude = ww_magnitude(bits);
    int32_t infinity = dtype == WW_DTYPE_F16 ? 0x7C000000 : WW_F32_INFINITY;
    int32_t rank = ww_select(bits & SIGN, -magnitude, magnitude);
    return (uint32_t)ww_select(magnitude > infinity, 0x7FFF0000, rank) ^ SIGN;
}

WW_INLINE void select_row(const top_k_call *call, size_t row, ww_dtype dtype) {
    const void *scores = call->scores->memory;
    size_t count = call->scores->count;
    size_t first = row * count;
    /* The leading bytes of the k-th rank, and how many that start with them are wanted. */
    uint32_t threshold = 0;
    uint32_t known = 0;
    uint32_t ties = call->k;
    for (int shift = 24; shift >= (dtype == WW_DTYPE_F32 ? 0 : 16); shift -= 8) {
        uint32_t counts[256] = {0};
        for (size_t i = 0; i < count; i++) {
            uint32_t rank = rank_at(scores, first + i, dtype);
            if ((rank & known) == threshold) {
                counts[(rank >> shift) & 0xFF]++;
            }
        }
        uint32_t digit = 255;
        for (; digit > 0 && counts[digit] < ties; digit--) {
            ties -= counts[digit];
        }
        threshold |= digit << shift;
        known |= 0xFFU << shift;
    }
    int32_t *indices = call->indices + (row * call->k);
    for (size_t i = 0, taken = 0; i < count && taken < call->k; i++) {
        uint32_t rank = rank_at(scores, first + i, dtype);
        if (rank > threshold || (rank == threshold && ties > 0)) {
            ties -= rank == threshold;
            indices[taken++] = (int32_t)i;
        }
    }
}

static void run_step(void *argument, size_t index) {
    const top_k_call *call = argument;
    size_t end = ww_min((index + 1) * call->step_rows, call->scores->rows);
    for (size_t row = index * call->step_rows; row < end; row++) {
        if (call->scores->dtype == WW_DTYPE_F32) {
            select_row(call, row, WW_DTYPE_F32);
        } else {
            select_row(call, row,
                       call->scores->dtype == WW_DTYPE_F16 ? WW_DTYPE_F16 : WW_DTYPE_BF16);
        }
    }
}

ww_status ww_top_k_on_host(ww_context *context, int32_t *indices, const ww_scores *scores,
                           uint32_t k) {
    top_k_call call = {
        .scores = scores, .k = k, .step_rows = ww_divide_up(LEAST_STEP_SCORES, scores->count)};
    call.indices = indices;
    ww_workers_for_each(&context->crew.workers, ww_divide_up(scores->rows, call.step_rows),
                        run_step, &call);
    return WW_OK;
}
