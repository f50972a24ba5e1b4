/* The data that bench attention runs on, and what its results should be, in float64. */
#ifndef WARPWAY_CLI_ATTENTION_REFERENCE_H
#define WARPWAY_CLI_ATTENTION_REFERENCE_H

#include "attention_case.h"

/* Queries, keys and values are overlapping windows of short random arrays, so that a cache of any
 * size is quick to make. Windows move by different steps, so no two heads pair the same keys with
 * the same values. These count elements. */
#define TOKEN_STEP 40
#define KEY_STEP 8
#define VALUE_STEP 24

/* An element is a whole number of 64ths, which BF16 and F16 both hold exactly. */
void random_elements(int8_t *elements, uint64_t count, uint64_t seed);
void encode_elements(uint16_t *encoded, const int8_t *elements, uint64_t count, ww_dtype dtype);

/* One call's inputs and results, all in host memory. */
typedef struct attention_outcome {
    const int8_t *queries;
    const int8_t *keys;
    const int8_t *values;
    const int32_t *lengths;
    const float *output;
    const float *lse;
    /* If it was sparse: by sequence and KV head, `width` scores and the `chosen` best columns. */
    const float *scores;
    const int32_t *columns;
    uint32_t width;
    uint32_t chosen;
} attention_outcome;

/* Sets the case's error and verdict. */
void check_attention(attention_case *entry, const attention_outcome *outcome);

/* Whether `places` are exactly what ww_top_k should give for one row. */
bool is_top_k(const int32_t *places, uint32_t k, const float *scores, uint32_t count);

#endif
