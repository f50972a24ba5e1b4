/* Choosing pages, and attending to those alone. */
#include "attention_reference.h"

static void attention_takes_the_selected_pages(void **state) {
    static const uint32_t counts[] = {1, 3, 12, 40, 700};
    for (uint32_t i = 0; i < (on_gpu ? 12 : FORMATS); i++) {
        kv_plan plan = {formats[i % FORMATS], 3, 64U << (on_gpu ? i % 3 : 0), i % 3 == 1 ? 48 : 16,
                        .lengths = {on_gpu ? 3000 : 200, 1, 17, 100}};
        scene *self = scene_open_filled(*state, plan, i == 1 ? 17 : 2);
        for (size_t turn = 0; turn < (on_gpu ? COUNT(counts) : 2); turn++) {
            draw_selection(self, counts[(i + turn) % COUNT(counts)], turn % 2);
            check_attention(self, turn % 2 ? "a selection for each head" : "a shared selection");
        }
        draw_mask(self, 150);
        check_attention(self, "a selection and a mask");
        scene_close(self);
    }
}

static void only_a_selected_pages_id_is_looked_at(void **state) {
    scene *self = scene_open_filled(*state, (kv_plan){formats[0], 2, 64, 16, .lengths = {64}}, 2);
    draw_selection(self, 2, true);
    memcpy(self->columns.copy, (int32_t[]){3, 0, -1, 2}, 4 * sizeof(int32_t));
    pages_of(self, 0)[1] = 777;
    check_attention(self, "a bad id that is not selected");
    selected_by(self, 0, 1)[0] = 1;
    check_failing_attention(self, WW_ERR_INVALID, "777", "a bad id that one head selects");
    scene_close(self);
}

static double in_bf16(uint16_t element, ww_dtype dtype) {
    return widen(narrow(widen(element, dtype), WW_DTYPE_BF16), WW_DTYPE_BF16);
}

/* Raises `score` to the page's for one KV head, and `size` to the largest sum of its terms' sizes.
 */
static void score_exactly(double *score, double *size, const scene *self, size_t sequence,
                          size_t column, size_t head) {
    const kv_plan *plan = &self->plan;
    double range[2][LARGEST_HEAD] = {0};
    for (size_t token = 0; token < plan->page_tokens; token++) {
        const uint16_t *key =
            vector_of(self, KEYS, sequence, (column * plan->page_tokens) + token, head);
        for (size_t i = 0; i < plan->head_size; i++) {
            double element = in_bf16(key[i], plan->format.given);
            range[0][i] = token == 0 || element < range[0][i] ? element : range[0][i];
            range[1][i] = token == 0 || element > range[1][i] ? element : range[1][i];
        }
    }
    for (size_t query = head * group_of(self); query < (head + 1) * group_of(self); query++) {
        const uint16_t *elements = query_of(self, sequence, query);
        double sum = 0;
        double sizes = 0;
        for (size_t i = 0; i < plan->head_size; i++) {
            double element = in_bf16(elements[i], plan->format.given);
            double term = fmax(element * range[0][i], element * range[1][i]);
            sum += term;
            sizes += fabs(term);
        }
        *score = fmax(*score, sum);
        *size = fmax(*size, sizes);
    }
}

static void check_scores(scene *self, bool per_head, ww_status status, const char *words) {
    size_t lists = per_head ? self->plan.heads : 1;
    size_t width = self->sequences.width;
    size_t count = self->sequences.count * lists * width;
    buffer scores = output_new(self->rig, count * sizeof(float));
    upload(self);
    assert_status(outcome(self, ww_kv_score(self->kv, (float *)scores.start, per_head,
                                            &self->sequences, &self->queries, self->stream)),
                  status, words);
    const float *got = output_read(&scores);
    for (size_t i = 0; i < count; i++) {
        size_t sequence = i / width / lists;
        size_t list = i / width % lists;
        size_t column = i % width;
        bool sound = !has_bad_length(self, sequence) && column < columns_of(self, sequence) &&
                     !has_bad_id(self, sequence, column);
        bool last = sound && column + 1 == columns_of(self, sequence);
        double wanted = last ? INFINITY : -INFINITY;
        double size = 0;
        for (size_t head = list; sound && !last && head < self->plan.heads; head += lists) {
            score_exactly(&wanted, &size, self, sequence, column, head);
        }
        if (!is_near(got[i], wanted, 0x1p-16 * size)) {
            fail_msg(
                "%s, group %u: sequence %zu, list %zu of %zu, column %zu scores %.9g, not %.9g",
                self->name, group_of(self), sequence, list, lists, column, got[i], wanted);
        }
    }
    buffer_free(&scores);
}

/* The pages first hold larger keys, which their summaries must forget. The second keys are
 * positive, so that a range that began at 0 would show. */
static void scores_bound_each_pages_keys(void **state) {
    static const uint32_t heads[] = {1, 3, 2, 9};
    static const uint32_t groups[] = {17, 1, 3, 4, 8, 16, 48, 71};
    for (uint32_t i = 0; i < (on_gpu ? 12 : 3); i++) {
        kv_plan plan = {formats[(i + 1) % FORMATS],
                        heads[i / 3],
                        64U << (i % 3),
                        i % 2 ? 48 : 16,
                        .lengths = {i == 0 || on_gpu ? 1100 : 100, 96, 17, 1},
                        .tiers = i == 1 ? TIER(GPU) | TIER(FILE) : 0,
                        .summaries = true};
        plan.heads += i == 2;
        scene *self = scene_open(*state, plan, groups[i % COUNT(groups)]);
        draw_tokens(self, 50);
        store_tokens(self);
        check_scores(self, i % 2 == 0, WW_OK, "");
        draw_tokens(self, 1);
        for (size_t at = 0;
             at < (size_t)self->slot_count * plan.page_tokens * plan.heads * plan.head_size; at++) {
            self->vectors[KEYS][at] &= 0x7FFF;
        }
        for (size_t at = 0; at < rows_of(self) * plan.head_size / 2; at++) {
            query_of(self, 0, 0)[at] |= at % 8 ? 0x8000 : 0;
        }
        append_in_steps(self);
        check_scores(self, false, WW_OK, "");
        check_scores(self, true, WW_OK, "");
        scene_close(self);
    }
}

static void bad_sequences_score_minus_infinity(void **state) {
    kv_plan plan = {formats[0], 2, 64, 16, .lengths = {70, 60, 17}, .summaries = true};
    scene *self = scene_open_filled(*state, plan, 2);
    for (int32_t length = 0; length < 100; length += 99) {
        lengths_of(self)[1] = length;
        check_scores(self, length > 0, WW_ERR_INVALID, "sequence 1");
    }
    lengths_of(self)[1] = 60;
    for (size_t column = 2; column < 4; column++) {
        pages_of(self, 1)[column] = -3;
        check_scores(self, column % 2, WW_ERR_INVALID, "-3");
        pages_of(self, 1)[column] = self->ids[slot_of(self, 1, column)];
    }
    check_scores(self, false, WW_OK, "");
    assert_status(ww_kv_score(self->kv, NULL, false, &self->sequences, &self->queries, NULL),
                  WW_ERR_INVALID, "scores is NULL");
    assert_ok(ww_kv_score(self->kv, NULL, false, &(ww_sequences){0}, &self->queries, NULL));
    scene_close(self);

    plan.summaries = false;
    self = scene_open(*state, plan, 2);
    assert_status(ww_kv_score(self->kv, NULL, false, &self->sequences, &self->queries, NULL),
                  WW_ERR_INVALID, "keeps no summaries");
    scene_close(self);
}

static size_t planted_token(const scene *self, size_t sequence, size_t head) {
    return (size_t)lengths_of(self)[sequence] * (head + 1) / 4;
}

/* Nothing waits between the three calls. The planted keys have all the weight, so the few pages
 * that are chosen must give what all of them would. */
static void check_sparse_step(scene *self, bool per_head) {
    const uint32_t k = per_head ? 2 : 4;
    ww_scores scores = {NULL, WW_DTYPE_F32,
                        self->sequences.count * (per_head ? self->plan.heads : 1),
                        self->sequences.width};
    buffer memory = output_new(self->rig, sizeof(float) * scores.rows * scores.count);
    buffer output = output_new(self->rig, rows_of(self) * self->plan.head_size * sizeof(float));
    buffer lse = output_new(self->rig, rows_of(self) * sizeof(float));
    buffer workspace = workspace_new(self);
    scores.memory = memory.start;
    draw_selection(self, k, per_head);
    upload(self);
    ww_attention call = describe(self, &workspace, output.start, lse.start);
    assert_ok(ww_kv_score(self->kv, (float *)memory.start, per_head, &self->sequences,
                          &self->queries, self->stream));
    assert_ok(ww_top_k(self->context, (int32_t *)self->columns.start, &scores, k, self->stream));
    assert_ok(outcome(self, ww_kv_attend(self->kv, &call, self->stream)));
    result got = {output_read(&output), WW_DTYPE_F32, output_read(&lse)};
    buffer_read(&self->columns);
    check_results(self, &got, 1, "the chosen pages");
    drop_mask_and_selection(self);
    check_results(self, &got, 1, "the chosen pages, against all");
    buffer_free(&memory);
    buffer_free(&output);
    buffer_free(&lse);
    buffer_free(&workspace);
}

static void scores_and_top_k_find_a_planted_key(void **state) {
    static const unsigned tiers[] = {0, TIER(HOST), TIER(GPU) | TIER(FILE)};
    for (size_t i = 0; i < COUNT(tiers); i++) {
        kv_plan plan = {formats[i],
                        2,
                        on_gpu ? 128 : 64,
                        16,
                        .lengths = {on_gpu ? 20000 : 300, 130, 5},
                        .tiers = tiers[i],
                        .summaries = true};
        scene *self = scene_open(*state, plan, 1);
        for (size_t row = 0; row < rows_of(self); row++) {
            plant_key(self, row / 2, planted_token(self, row / 2, row % 2), row % 2, 200);
        }
        store_tokens(self);
        check_sparse_step(self, false);
        check_sparse_step(self, true);
        scene_close(self);
    }
}

/* The kinds of row that a test of top-k takes in turn. */
#define KINDS 9

static void draw_score(void *scores, size_t at, ww_dtype dtype, size_t kind, float position,
                       uint64_t *seed) {
    static const float odd[] = {NAN, -NAN, INFINITY, -INFINITY, 0.0F, -0.0F, 1e-40F, -6e-8F, 1, -1};
    uint32_t bits = (uint32_t)random_below(seed, UINT64_C(1) << 32);
    float random = random_float(seed);
    const float kinds[KINDS - 1] = {random * 20,
                                    (float)(bits % 5) - 3,
                                    -2.5F,
                                    odd[bits % COUNT(odd)],
                                    bits % 2 ? 0.0F : -0.0F,
                                    1 + (random * (float)roundoff(dtype) * 50),
                                    position,
                                    position < 0.01 ? -position : -INFINITY};
    if (kind < COUNT(kinds)) {
        set_element(scores, at, dtype, kinds[kind]);
    } else {
        size_t size = ww_dtype_bits(dtype) / 8;
        memcpy((char *)scores + (at * size), &bits, size);
    }
}

/* Whether the score at `one` goes before that at `other`. */
static bool wins(const void *scores, ww_dtype dtype, size_t one, size_t other) {
    float mine = element_of(scores, one, dtype);
    float theirs = element_of(scores, other, dtype);
    if (isnan(mine) || isnan(theirs)) {
        return isnan(mine) && (!isnan(theirs) || one < other);
    }
    return mine > theirs || (mine == theirs && one < other);
}

/* The places must rise, and the worst of them must win against every one that was left out. */
static const char *fault_in_row(const int32_t *places, uint32_t k, const void *row,
                                const ww_scores *scores) {
    size_t worst = 0;
    for (size_t i = 0; i < k; i++) {
        if ((uint32_t)places[i] >= scores->count || (i > 0 && places[i] <= places[i - 1])) {
            return "has places that are out of range or do not rise";
        }
        if (i == 0 || wins(row, scores->dtype, worst, (size_t)places[i])) {
            worst = (size_t)places[i];
        }
    }
    for (size_t i = 0, next = 0; i < scores->count; i++) {
        if (next < k && (size_t)places[next] == i) {
            next++;
        } else if (wins(row, scores->dtype, i, worst)) {
            return "leaves out a better score than it takes";
        }
    }
    return NULL;
}

/* The rows start `shift` elements past an aligned address. */
static void check_top_k(const rig *test, ww_dtype dtype, uint32_t rows, uint32_t count,
                        uint32_t usual_k, size_t shift) {
    size_t size = ww_dtype_bits(dtype) / 8;
    buffer memory = buffer_new(test, true, (((size_t)rows * count) + shift) * size);
    uint64_t seed = count;
    for (size_t i = 0; i < (size_t)rows * count; i++) {
        draw_score(memory.copy + (shift * size), i, dtype, i / count % KINDS,
                   (float)(i % count) / (float)count, &seed);
    }
    buffer_write(&memory);
    ww_scores scores = {memory.start + (shift * size), dtype, rows, count};
    const uint32_t ks[] = {usual_k, 1, count};
    for (size_t i = 0; i < COUNT(ks); i++) {
        buffer indices = output_new(test, sizeof(int32_t) * rows * ks[i]);
        assert_ok(ww_top_k(test->context, (int32_t *)indices.start, &scores, ks[i], NULL));
        const int32_t *places = output_read(&indices);
        for (size_t row = 0; row < rows; row++) {
            const char *fault =
                fault_in_row(places + (row * ks[i]), ks[i],
                             memory.copy + (((row * count) + shift) * size), &scores);
            if (fault) {
                fail_msg("top %u of %u of %s: row %zu of %u, of kind %zu, %s", ks[i], count,
                         ww_dtype_name(dtype), row, rows, row % KINDS, fault);
            }
        }
        buffer_free(&indices);
    }
    buffer_free(&memory);
}

static const ww_dtype score_dtypes[] = {WW_DTYPE_F32, WW_DTYPE_BF16, WW_DTYPE_F16};

static void top_k_is_exact(void **state) {
    static const uint32_t counts[] = {1,   2,    7,    31,   32,   33,    255,   513,
                                      512, 4097, 8191, 8192, 8193, 16385, 32769, 65537};
    for (size_t i = 0; i < 3 * (on_gpu ? COUNT(counts) : 8); i++) {
        uint32_t count = counts[i / 3];
        check_top_k(*state, score_dtypes[i % 3], KINDS, count, (count * (1 + (i % 3)) / 4) + 1,
                    i % 4);
    }
}

static void top_k_of_long_rows(void **state) {
    check_top_k(*state, WW_DTYPE_F32, on_gpu ? KINDS : 1, on_gpu ? 128 * KIB : 20001, 2048, 0);
    if (on_gpu) {
        check_top_k(*state, WW_DTYPE_BF16, KINDS, 128 * KIB, 2048, 0);
        check_top_k(*state, WW_DTYPE_F32, 2, 128 * KIB, 2048, 3);
        check_top_k(*state, WW_DTYPE_F16, KINDS, (128 * KIB) + 1, 100000, 7);
        check_top_k(*state, WW_DTYPE_F32, 4, MIB + 3, 20000, 1);
    }
}

static void top_k_of_many_rows(void **state) {
    check_top_k(*state, WW_DTYPE_F16, on_gpu ? 70001 : 3500, 5, 2, 0);
    if (on_gpu) {
        check_top_k(*state, WW_DTYPE_F32, 150, 17001, 300, 0);
    }
}

static void bad_top_k_is_refused(void **state) {
    const rig *test = *state;
    buffer memory = buffer_new(test, true, KIB);
    int32_t *indices = (int32_t *)memory.start;
    const struct {
        ww_scores scores;
        uint32_t k;
        const char *words;
    } cases[] = {{{indices, WW_DTYPE_F32, 1, 8}, 0, "k is 0"},
                 {{indices, WW_DTYPE_F32, 1, 8}, 9, "k is 9, but must be from 1 to the 8"},
                 {{indices, WW_DTYPE_I32, 1, 8}, 1, "scores are I32"},
                 {{indices, WW_DTYPE_F32, (1 << 24) + 1, 8}, 1, "above the limit"},
                 {{indices, WW_DTYPE_F32, 1, (1 << 30) + 1}, 1, "above the limit"},
                 {{memory.start + 2, WW_DTYPE_F32, 1, 8}, 1, "not aligned to 4"},
                 {{NULL, WW_DTYPE_F32, 1, 8}, 1, "scores is NULL"}};
    for (size_t i = 0; i < COUNT(cases); i++) {
        assert_status(ww_top_k(test->context, indices, &cases[i].scores, cases[i].k, NULL),
                      WW_ERR_INVALID, cases[i].words);
    }
    assert_status(ww_top_k(test->context, NULL, &cases->scores, 1, NULL), WW_ERR_INVALID,
                  "indices is NULL");
    assert_status(ww_top_k(NULL, indices, &cases->scores, 1, NULL), WW_ERR_INVALID, "is NULL");
    assert_ok(ww_top_k(test->context, NULL, &(ww_scores){NULL, WW_DTYPE_F32, 0, 8}, 1, NULL));
    assert_true(is_guard(buffer_read(&memory), memory.size));
    buffer_free(&memory);
}

int main(int argc, char **argv) {
    scene_support_start(argc, argv);
    const struct CMUnitTest tests[] = {
        SCENE_TEST(top_k_is_exact),
        SCENE_TEST(top_k_of_long_rows),
        SCENE_TEST(top_k_of_many_rows),
        SCENE_TEST(bad_top_k_is_refused),
        SCENE_TEST(attention_takes_the_selected_pages),
        SCENE_TEST(only_a_selected_pages_id_is_looked_at),
        SCENE_TEST(bad_sequences_score_minus_infinity),
        SCENE_TEST(scores_bound_each_pages_keys),
        SCENE_TEST(scores_and_top_k_find_a_planted_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
