/* Merging results over disjoint tokens, on the CPU. */
#include "kv/compute.h"

#include "kv/host_vectors.h"

#include <math.h>

/* Returns the row's lse. A part with no token is not read. */
static float merge_row(void *output, ww_dtype dtype, const ww_attention_parts *parts, size_t row) {
    float largest = -INFINITY;
    for (size_t part = 0; part < parts->count; part++) {
        largest = fmaxf(largest, parts->lses[(part * parts->rows) + row]);
    }
    size_t pitch = (size_t)parts->head_size * ww_dtype_bits(parts->dtype) / 8;
    float sum[WW_MOST_HEAD_SIZE] = {0};
    float total = 0;
    for (size_t part = 0; part < parts->count; part++) {
        size_t index = (part * parts->rows) + row;
        if (parts->lses[index] != -INFINITY) {
            float wide[WW_MOST_HEAD_SIZE];
            float weight = expf(parts->lses[index] - largest);
            ww_vector_widen(wide, (const char *)parts->outputs + (index * pitch), parts->dtype,
                            parts->head_size);
            ww_vector_blend(sum, 1, wide, weight, parts->head_size);
            total += weight;
        }
    }
    ww_vector_narrow(output, dtype, sum, total == 0 ? 0 : 1 / total, parts->head_size);
    return largest + logf(total);
}

ww_status ww_merge_on_host(void *output, ww_dtype dtype, float *lse,
                           const ww_attention_parts *parts) {
    size_t pitch = (size_t)parts->head_size * ww_dtype_bits(dtype) / 8;
    for (size_t row = 0; row < parts->rows; row++) {
        float merged = merge_row((char *)output + (row * pitch), dtype, parts, row);
        if (lse) {
            lse[row] = merged;
        }
    }
    return WW_OK;
}
