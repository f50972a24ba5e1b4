#include "attention_reference.h"

/* Sums are relative to exp(top). */
typedef struct exact_row {
    double query[LARGEST_HEAD];
    double sums[LARGEST_HEAD];
    double top;
    double weight;
    double spread;  /* of the squares of each weight times its value's largest magnitude */
    double longest; /* of the keys, squared */
} exact_row;

/* The value of each E4M3FN code, from the format's definition. */
static const float *fp8_values(void) {
    static float values[256];
    for (int code = values[1] == 0 ? 0 : 256; code < 256; code++) {
        int exponent = code >> 3 & 15;
        float magnitude = exponent ? ldexpf((float)(8 + (code & 7)), exponent - 10)
                                   : ldexpf((float)(code & 7), -9);
        values[code] = (code & 0x7F) == 0x7F ? NAN : code & 0x80 ? -magnitude : magnitude;
    }
    return values;
}

double as_stored(double *stored, const scene *self, const uint16_t *given) {
    const kv_plan *plan = &self->plan;
    float largest = 0;
    for (size_t i = 0; i < plan->head_size; i++) {
        float element = widen(given[i], plan->format.given);
        largest = fabsf(element) > largest ? fabsf(element) : largest;
        stored[i] = element;
    }
    const float *values = fp8_values();
    float scale = largest > 0 ? largest / 448 : 1;
    for (size_t i = 0; plan->format.stored == WW_DTYPE_F8_E4M3 && i < plan->head_size; i++) {
        stored[i] =
            (double)values[ww_to_fp8((uint32_t)ww_bits_of((float)stored[i]), scale)] * scale;
    }
    return largest;
}

static double dot(const double *one, const double *other, size_t size) {
    double sums[4] = {0};
    for (size_t i = 0; i < size; i += 4) {
        sums[0] += one[i] * other[i];
        sums[1] += one[i + 1] * other[i + 1];
        sums[2] += one[i + 2] * other[i + 2];
        sums[3] += one[i + 3] * other[i + 3];
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static void add_token(exact_row *rows, const scene *self, size_t sequence, size_t token,
                      size_t head) {
    size_t size = self->plan.head_size;
    double key[LARGEST_HEAD] = {0};
    double value[LARGEST_HEAD] = {0};
    as_stored(key, self, vector_of(self, KEYS, sequence, token, head));
    double magnitude = as_stored(value, self, vector_of(self, VALUES, sequence, token, head));
    double length = dot(key, key, size);
    for (exact_row *row = rows; row < rows + group_of(self); row++) {
        double score = dot(row->query, key, size);
        if (score > row->top) {
            double kept = exp(row->top - score);
            for (size_t i = 0; i < size; i++) {
                row->sums[i] *= kept;
            }
            row->weight *= kept;
            row->spread *= kept * kept;
            row->top = score;
        }
        double weight = exp(score - row->top);
        for (size_t i = 0; i < size; i += 2) {
            row->sums[i] += weight * value[i];
            row->sums[i + 1] += weight * value[i + 1];
        }
        row->weight += weight;
        row->spread += weight * magnitude * weight * magnitude;
        row->longest = length > row->longest ? length : row->longest;
    }
}

bool is_visible(const scene *self, size_t sequence, size_t token) {
    return !self->mask.copy ||
           (token < self->mask_width && self->mask.copy[(sequence * self->mask_width) + token]);
}

int32_t *selected_by(const scene *self, size_t sequence, size_t head) {
    size_t list = self->selection.per_head ? (sequence * self->plan.heads) + head : sequence;
    return (int32_t *)self->columns.copy + (list * self->selection.count);
}

bool has_bad_length(const scene *self, size_t sequence) {
    return lengths_of(self)[sequence] < 1 || columns_of(self, sequence) > self->sequences.width;
}

bool has_bad_id(const scene *self, size_t sequence, size_t column) {
    return pages_of(self, sequence)[column] != self->ids[slot_of(self, sequence, column)];
}

/* For the query heads of one KV head. Returns false if they should be NaN. */
static bool attend_exactly(exact_row *rows, const scene *self, size_t sequence, size_t head) {
    const kv_plan *plan = &self->plan;
    double scale = self->scale > 0 ? self->scale : 1 / sqrt(plan->head_size);
    for (size_t i = 0; i < group_of(self); i++) {
        const uint16_t *query = query_of(self, sequence, (head * group_of(self)) + i);
        rows[i] = (exact_row){.top = -INFINITY};
        for (size_t at = 0; at < plan->head_size; at++) {
            rows[i].query[at] = scale * widen(query[at], plan->format.given);
        }
    }
    if (has_bad_length(self, sequence)) {
        return false;
    }
    size_t count = self->selection.columns ? self->selection.count : columns_of(self, sequence);
    for (size_t i = 0; i < count; i++) {
        size_t column =
            self->selection.columns ? (uint32_t)selected_by(self, sequence, head)[i] : i;
        size_t end = ww_min((column + 1) * plan->page_tokens, (uint64_t)lengths_of(self)[sequence]);
        for (size_t token = column * plan->page_tokens; token < end; token++) {
            if (!is_visible(self, sequence, token)) {
                continue;
            }
            if (has_bad_id(self, sequence, column) || self->lost[slot_of(self, sequence, column)]) {
                return false;
            }
            add_token(rows, self, sequence, token, head);
        }
    }
    return true;
}

bool is_near(double got, double wanted, double tolerance) {
    return isfinite(wanted) ? fabs(got - wanted) <= tolerance
           : isnan(wanted)  ? isnan(got)
                            : got == wanted;
}

/* Tensor cores take weights in 16 bits. With a zero query all are 1, and exact unless they carry
 * FP8's scales. */
static double weight_roundoff(const scene *self, double query_length) {
    ww_dtype stored = self->plan.format.stored;
    if (!on_gpu) {
        return 0;
    }
    return stored == WW_DTYPE_F8_E4M3 ? 0x1p-10 : query_length > 0 ? roundoff(stored) : 0;
}

/* The weights' errors are independent of the values' signs, so they add up as a random walk. That
 * keeps the tolerance below the effect of one token. */
static void check_row(const scene *self, const result *got, size_t index, const exact_row *row,
                      bool sound, const char *what) {
    size_t size = self->plan.head_size;
    double lse = sound ? row->top + log(row->weight) : NAN;
    double factor = !sound ? NAN : row->weight > 0 ? 1 / row->weight : 0;
    double query_length = sqrt(dot(row->query, row->query, size));
    double score_error = 6e-6 + (0x1p-24 * (double)size * query_length * sqrt(row->longest)) +
                         (isfinite(lse) ? 0x1p-21 * fabs(lse) : 0);
    double noise = (weight_roundoff(self, query_length) + (2 * fmin(score_error, 0.01))) * 2.5 *
                   sqrt(row->spread) * factor;
    char where[320];
    for (size_t i = got->lses ? 0 : 1; i <= size; i++) {
        double wanted = i ? row->sums[i - 1] * factor : lse;
        double value =
            i ? element_of(got->outputs, (index * size) + i - 1, got->dtype) : got->lses[index];
        double rounding = (roundoff(got->dtype) * fabs(wanted)) +
                          (got->dtype == WW_DTYPE_F16 && row->weight > 0 ? 0x1p-25 : 0);
        double tolerance = i ? noise + rounding : score_error;
        if (!is_near(value, wanted, tolerance)) {
            size_t sequence = index / self->queries.heads;
            snprintf(where, sizeof where, "%s, group %u: sequence %zu of length %d, query head %zu",
                     self->name, group_of(self), sequence, lengths_of(self)[sequence],
                     index % self->queries.heads);
            fail_msg("%s; %s, %s element %zu is %.9g, not %.9g within %.3g", what, where,
                     i ? ww_dtype_name(got->dtype) : "lse", i ? i - 1 : 0, value, wanted,
                     tolerance);
        }
    }
}

void check_results(const scene *self, const result *results, size_t count, const char *what) {
    size_t group = group_of(self);
    exact_row *rows = zeroed(group, sizeof *rows);
    for (size_t pair = 0; pair < (size_t)self->sequences.count * self->plan.heads; pair++) {
        bool sound = attend_exactly(rows, self, pair / self->plan.heads, pair % self->plan.heads);
        for (size_t i = 0; i < group * count; i++) {
            check_row(self, &results[i / group], (pair * group) + (i % group), &rows[i % group],
                      sound, what);
        }
    }
    free(rows);
}

size_t rows_of(const scene *self) {
    return (size_t)self->sequences.count * self->queries.heads;
}

buffer output_new(const rig *test, uint64_t size) {
    return buffer_new(test, true, size + TAIL);
}

const void *output_read(buffer *output) {
    assert_true(is_guard(buffer_read(output) + output->size - TAIL, TAIL));
    return output->copy;
}

buffer workspace_new(const scene *self) {
    uint64_t size = 0;
    assert_ok(ww_kv_workspace_size(&size, self->kv, self->sequences.count, self->queries.heads));
    assert_int_equal(size > 0, on_gpu);
    buffer workspace = output_new(self->rig, size);
    memset(workspace.copy, 0xFF, size);
    buffer_write(&workspace);
    return workspace;
}

ww_attention describe(const scene *self, const buffer *workspace, void *output, void *lse) {
    return (ww_attention){.size = sizeof(ww_attention),
                          .sequences = self->sequences,
                          .queries = self->queries,
                          .scale = self->scale,
                          .selection = self->selection,
                          .mask = self->mask.start,
                          .mask_width = self->mask_width,
                          .output = output,
                          .f32_output = true,
                          .lse = lse,
                          .workspace = on_gpu ? workspace->start : NULL,
                          .workspace_size = workspace->size - TAIL};
}

void check_failing_attention(scene *self, ww_status status, const char *words, const char *what) {
    size_t elements = rows_of(self) * self->plan.head_size;
    buffer wide = output_new(self->rig, elements * sizeof(float));
    buffer halves = output_new(self->rig, elements * sizeof(uint16_t));
    buffer lses = output_new(self->rig, rows_of(self) * sizeof(float));
    buffer workspace = workspace_new(self);
    upload(self);
    ww_attention call = describe(self, &workspace, wide.start, lses.start);
    ww_status issued = ww_kv_attend(self->kv, &call, self->stream);
    assert_status(status == WW_OK ? issued : outcome(self, issued), status, words);
    call = describe(self, &workspace, halves.start, NULL);
    call.f32_output = false;
    assert_status(outcome(self, ww_kv_attend(self->kv, &call, self->stream)), status, words);
    const result results[] = {{output_read(&wide), WW_DTYPE_F32, output_read(&lses)},
                              {output_read(&halves), self->queries.dtype, NULL}};
    output_read(&workspace);
    check_results(self, results, COUNT(results), what);
    buffer_free(&wide);
    buffer_free(&halves);
    buffer_free(&lses);
    buffer_free(&workspace);
}

void check_attention(scene *self, const char *what) {
    check_failing_attention(self, WW_OK, "", what);
}

void check_with_zero_queries(scene *self, const char *what) {
    uint32_t group = group_of(self);
    draw_queries(self, 1, 0);
    check_attention(self, what);
    draw_queries(self, group, 8);
}

void plant_key(scene *self, size_t sequence, size_t token, size_t query_head, double score) {
    const kv_plan *plan = &self->plan;
    double query[LARGEST_HEAD] = {0};
    for (size_t i = 0; i < plan->head_size; i++) {
        query[i] = widen(query_of(self, sequence, query_head)[i], plan->format.given);
    }
    double multiple = score * sqrt(plan->head_size) / dot(query, query, plan->head_size);
    uint16_t *key = vector_of(self, KEYS, sequence, token, query_head / group_of(self));
    for (size_t i = 0; i < plan->head_size; i++) {
        key[i] = narrow((float)(multiple * query[i]), plan->format.given);
    }
}

void draw_mask(scene *self, uint32_t width) {
    renew(self, &self->mask, (uint64_t)self->sequences.count * width);
    self->mask_width = width;
    for (size_t i = 0; i < self->mask.size; i++) {
        size_t sequence = i / width;
        size_t token = i % width;
        uint64_t random = random_below(&self->seed, 256);
        bool kept[] = {random > 60, random < 20, token / self->plan.page_tokens % 3 == 1,
                       (int32_t)token + 1 >= lengths_of(self)[sequence], false};
        self->mask.copy[i] = kept[sequence % COUNT(kept)] ? (uint8_t)(1U << (random % 8)) : 0;
    }
}

void draw_selection(scene *self, uint32_t count, bool per_head) {
    size_t heads = per_head ? self->plan.heads : 1;
    renew(self, &self->columns, self->sequences.count * heads * count * sizeof(int32_t));
    self->selection = (ww_selection){(int32_t *)self->columns.start, count, per_head};
    int32_t *pool = zeroed(self->sequences.width + count + 5, sizeof *pool);
    for (size_t list = 0; list < self->sequences.count * heads; list++) {
        int32_t used = (int32_t)columns_of(self, list / heads);
        uint32_t size = (uint32_t)ww_max((uint64_t)used + 5, count);
        /* The last two would be column 0 or 1 if a product wrapped. */
        const int32_t odd[] = {-1, INT32_MAX, INT32_MIN, (1 << 28) + 1};
        for (uint32_t i = 0; i < size; i++) {
            pool[i] = i < COUNT(odd) ? odd[i] : (int32_t)(i - COUNT(odd));
        }
        for (uint32_t i = 0; i < count; i++) {
            uint64_t other = i + random_below(&self->seed, size - i);
            selected_by(self, list / heads, list % heads)[i] = pool[other];
            pool[other] = pool[i];
        }
    }
    free(pool);
}

void drop_mask_and_selection(scene *self) {
    renew(self, &self->mask, 0);
    renew(self, &self->columns, 0);
    self->selection = (ww_selection){0};
}
