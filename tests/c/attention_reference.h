/* Attention in float64 over a scene's inputs, and the check of ww_kv_attend against it. */
#ifndef WW_TESTS_ATTENTION_REFERENCE_H
#define WW_TESTS_ATTENTION_REFERENCE_H

#include "attention_scene.h"

#define TAIL 256 /* bytes after an output, which must stay as they are */

/* A finite vector as its page holds it. Returns its largest magnitude. */
double as_stored(double *stored, const scene *self, const uint16_t *given);

bool is_visible(const scene *self, size_t sequence, size_t token);
int32_t *selected_by(const scene *self, size_t sequence, size_t head);
bool has_bad_length(const scene *self, size_t sequence);
bool has_bad_id(const scene *self, size_t sequence, size_t column);

/* The largest relative error of rounding to it. */
static inline double roundoff(ww_dtype dtype) {
    return dtype == WW_DTYPE_BF16 ? 0x1p-8 : dtype == WW_DTYPE_F16 ? 0x1p-11 : 0x1p-22;
}

/* What is not finite must be the same. */
bool is_near(double got, double wanted, double tolerance);

typedef struct result {
    const void *outputs;
    ww_dtype dtype;
    const float *lses; /* or NULL */
} result;

void check_results(const scene *self, const result *results, size_t count, const char *what);
size_t rows_of(const scene *self);
buffer output_new(const rig *test, uint64_t size);
const void *output_read(buffer *output);

/* Of exactly the size that is asked for, and full of NaN. */
buffer workspace_new(const scene *self);

ww_attention describe(const scene *self, const buffer *workspace, void *output, void *lse);

/* Attends twice with one workspace: to F32 with the lse, and to the queries' dtype without. */
void check_failing_attention(scene *self, ww_status status, const char *words, const char *what);

void check_attention(scene *self, const char *what);

/* Every token then weighs the same, so the lse counts them and the output is their mean. */
void check_with_zero_queries(scene *self, const char *what);

/* Makes a key a multiple of a query, so that it gets `score` at the default scale. */
void plant_key(scene *self, size_t sequence, size_t token, size_t query_head, double score);

/* Sequences take turns at keeping most tokens, few, whole pages, the last only, and none. */
void draw_mask(scene *self, uint32_t width);

/* Columns in no order and none twice, of which some stand for no page. */
void draw_selection(scene *self, uint32_t count, bool per_head);

void drop_mask_and_selection(scene *self);

#endif
