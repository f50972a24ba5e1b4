/* The merging of attention's results over disjoint tokens. */
#include "attention_reference.h"

static const uint32_t head_sizes[] = {64, 128, 256};

/* Two parts have the two halves of each sequence's tokens, and between them is one with none. */
static void results_over_disjoint_tokens_merge(void **state) {
    for (uint32_t i = 0; i < COUNT(head_sizes); i++) {
        kv_plan plan = {formats[i], 2, head_sizes[i], 16, .lengths = {90, 1, 37}};
        scene *self = scene_open_filled(*state, plan, 3);
        size_t rows = rows_of(self);
        size_t size = rows * plan.head_size * sizeof(float);
        buffer outputs = buffer_new(*state, true, 3 * size);
        buffer lses = buffer_new(*state, true, 3 * rows * sizeof(float));
        buffer workspace = workspace_new(self);
        draw_mask(self, 90);
        for (size_t part = 0; part < 3; part++) {
            for (size_t at = 0; at < self->mask.size; at++) {
                self->mask.copy[at] =
                    part == ((int32_t)(at % 90) < lengths_of(self)[at / 90] / 2 ? 0 : 2);
            }
            upload(self);
            ww_attention call = describe(self, &workspace, outputs.start + (part * size),
                                         (float *)lses.start + (part * rows));
            assert_ok(outcome(self, ww_kv_attend(self->kv, &call, self->stream)));
        }
        drop_mask_and_selection(self);
        buffer merged = output_new(*state, size);
        buffer lse = output_new(*state, rows * sizeof(float));
        ww_attention_parts parts = {
            3, (uint32_t)rows, plan.head_size, WW_DTYPE_F32, outputs.start, (float *)lses.start};
        assert_ok(outcome(self, ww_attention_merge(self->context, merged.start, WW_DTYPE_F32,
                                                   (float *)lse.start, &parts, self->stream)));
        check_results(self, &(result){output_read(&merged), WW_DTYPE_F32, output_read(&lse)}, 1,
                      "merged halves");
        buffer *buffers[] = {&outputs, &lses, &workspace, &merged, &lse};
        for (size_t each = 0; each < COUNT(buffers); each++) {
            buffer_free(buffers[each]);
        }
        scene_close(self);
    }
}

/* Row 1 has only empty parts, whose outputs are NaN, and row 2 has one that failed. */
static void draw_parts(const ww_attention_parts *parts, void *outputs, float *lses) {
    uint64_t seed = parts->count;
    for (size_t i = 0; i < (size_t)parts->count * parts->rows; i++) {
        size_t row = i % parts->rows;
        bool empty = row == 1 || random_below(&seed, 5) == 0;
        bool failed = row == 2 && i / parts->rows == parts->count / 2;
        float centre = (float)(row % 3 * 200) - 200;
        lses[i] = failed ? NAN : empty ? -INFINITY : centre + (2 * random_float(&seed));
        for (size_t at = 0; at < parts->head_size; at++) {
            set_element(outputs, (i * parts->head_size) + at, parts->dtype,
                        empty ? NAN : random_float(&seed));
        }
    }
}

static void check_merged_row(const ww_attention_parts *parts, const result *got, size_t row) {
    double sums[LARGEST_HEAD] = {0};
    double total = 0;
    for (size_t i = row; i < (size_t)parts->count * parts->rows; i += parts->rows) {
        double weight = exp((double)parts->lses[i]);
        for (size_t at = 0; weight != 0 && at < parts->head_size; at++) {
            sums[at] +=
                weight * element_of(parts->outputs, (i * parts->head_size) + at, parts->dtype);
        }
        total += weight;
    }
    bool right = !got->lses || is_near(got->lses[row], log(total), 4e-5);
    for (size_t at = 0; at < parts->head_size; at++) {
        double wanted = total == 0 ? 0 : sums[at] / total;
        right &= is_near(element_of(got->outputs, (row * parts->head_size) + at, got->dtype),
                         wanted, total == 0 ? 0 : 4e-6 + (roundoff(got->dtype) * fabs(wanted)));
    }
    if (!right) {
        fail_msg("merging %u parts of %u rows of %u, from %s to %s: row %zu is wrong", parts->count,
                 parts->rows, parts->head_size, ww_dtype_name(parts->dtype),
                 ww_dtype_name(got->dtype), row);
    }
}

static void parts_of_every_dtype_merge(void **state) {
    static const ww_dtype dtypes[] = {WW_DTYPE_F32, WW_DTYPE_BF16, WW_DTYPE_F16};
    static const uint32_t shapes[][2] = {{1, 5},  {2, 1},  {3, 9},  {5, 7},    {8, 3},   {9, 4},
                                         {17, 5}, {33, 4}, {70, 3}, {2, 9001}, {300, 11}};
    const rig *test = *state;
    for (size_t i = 0; i < (on_gpu ? 3 * COUNT(shapes) : 9); i++) {
        const uint32_t *shape = shapes[i % COUNT(shapes)];
        ww_attention_parts parts = {shape[0], shape[1], head_sizes[i / 2 % 3], dtypes[i % 3], 0, 0};
        ww_dtype dtype = dtypes[i / 3 % 3];
        size_t elements = (size_t)parts.rows * parts.head_size;
        buffer outputs =
            buffer_new(test, true, parts.count * elements * ww_dtype_bits(parts.dtype) / 8);
        buffer lses = buffer_new(test, true, sizeof(float) * parts.count * parts.rows);
        buffer merged = output_new(test, elements * ww_dtype_bits(dtype) / 8);
        buffer lse = output_new(test, parts.rows * sizeof(float));
        draw_parts(&parts, outputs.copy, (float *)lses.copy);
        buffer_write(&outputs);
        buffer_write(&lses);
        parts.outputs = outputs.start;
        parts.lses = (float *)lses.start;
        bool with_lse = i % 5 != 4;
        assert_ok(ww_attention_merge(test->context, merged.start, dtype,
                                     with_lse ? (float *)lse.start : NULL, &parts, NULL));
        result got = {output_read(&merged), dtype, with_lse ? output_read(&lse) : NULL};
        parts.outputs = outputs.copy;
        parts.lses = (float *)lses.copy;
        for (size_t row = 0; row < parts.rows; row++) {
            check_merged_row(&parts, &got, row);
        }
        buffer_free(&outputs);
        buffer_free(&lses);
        buffer_free(&merged);
        buffer_free(&lse);
    }
}

static void bad_merges_are_refused(void **state) {
    const rig *test = *state;
    buffer memory = buffer_new(test, true, KIB);
    const float *lses = (float *)memory.start;
    const struct {
        ww_attention_parts parts;
        const char *words;
    } cases[] = {{{0, 1, 64, WW_DTYPE_F32, lses, lses}, "count of parts is 0"},
                 {{1, 1, 96, WW_DTYPE_F32, lses, lses}, "head size of 96"},
                 {{1, 1, 64, WW_DTYPE_F64, lses, lses}, "parts are F64"},
                 {{UINT32_MAX, UINT32_MAX, 64, WW_DTYPE_F32, lses, lses}, "more than memory"},
                 {{1, 1, 64, WW_DTYPE_F32, lses + 1, lses}, "not aligned to 16"},
                 {{1, 1, 64, WW_DTYPE_F32, lses, NULL}, "lses is NULL"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_status(ww_attention_merge(test->context, memory.start, WW_DTYPE_F32, NULL,
                                         &cases[i].parts, NULL),
                      WW_ERR_INVALID, cases[i].words);
    }
    ww_attention_parts no_rows = {2, 0, 64, WW_DTYPE_F32, NULL, NULL};
    assert_status(ww_attention_merge(test->context, NULL, WW_DTYPE_I32, NULL, &no_rows, NULL),
                  WW_ERR_INVALID, "are I32");
    assert_ok(ww_attention_merge(test->context, NULL, WW_DTYPE_F32, NULL, &no_rows, NULL));
    assert_true(is_guard(buffer_read(&memory), memory.size));
    buffer_free(&memory);
}

int main(int argc, char **argv) {
    scene_support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        SCENE_TEST(results_over_disjoint_tokens_merge),
        SCENE_TEST(parts_of_every_dtype_merge),
        SCENE_TEST(bad_merges_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
