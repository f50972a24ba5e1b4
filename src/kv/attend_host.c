/* Attention on the CPU. A step takes one KV head of one sequence, or a share of its pages. */
#include "kv/host_pages.h"

#include "base/numbers.h"
#include "kv/host_vectors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define LEAST_SHARE_TOKENS 512
/* A sum in F32 drifts by 1% over a million tokens. */
#define MOST_SHARE_TOKENS 8192
#define MOST_PARTS_SIZE (16 * WW_MIB)

typedef struct attend_call {
    ww_host_call host;
    const ww_attention *attention;
    uint32_t shares;
    size_t rows;
    /* [shares][rows]: the caller's arrays if there is one share, and else parts to merge. */
    char *outputs;
    ww_dtype output_dtype;
    float *lses;
} attend_call;

/* The online softmax of one query. */
typedef struct row {
    float query[WW_MOST_HEAD_SIZE];
    float sum[WW_MOST_HEAD_SIZE];
    float largest;
    double weight;
} row;

typedef struct step {
    attend_call *call;
    uint32_t sequence;
    uint32_t head;
    uint32_t share;
    uint32_t group;
    row *rows;
    char *bounce; /* for a slice of a far page */
} step;

static size_t first_row(const step *self) {
    return (((size_t)self->sequence * self->call->host.pages->heads) + self->head) * self->group;
}

/* Returns its scale. */
static float load(float *wide, const ww_kv_pages *pages, const char *slice, ww_kv_side side,
                  uint32_t token) {
    ww_vector_widen(wide, slice + ww_host_vector_at(pages, side, token), pages->dtype,
                    pages->head_size);
    float scale = 1;
    if (pages->dtype == WW_DTYPE_F8_E4M3) {
        memcpy(&scale, slice + ww_host_scale_at(pages, side, token), sizeof scale);
    }
    return scale;
}

static void take_token(const step *self, const char *slice, uint32_t token) {
    const ww_kv_pages *pages = self->call->host.pages;
    float key[WW_MOST_HEAD_SIZE];
    float value[WW_MOST_HEAD_SIZE];
    float key_scale = load(key, pages, slice, WW_KV_KEY, token) * self->call->attention->scale;
    float value_scale = load(value, pages, slice, WW_KV_VALUE, token);
    for (size_t i = 0; i < self->group; i++) {
        row *one = &self->rows[i];
        float score = ww_vector_dot(one->query, key, pages->head_size) * key_scale;
        float kept = 1;
        float weight = 1;
        if (score > one->largest) {
            kept = expf(one->largest - score);
            one->largest = score;
        } else {
            weight = score == -INFINITY ? 0 : expf(score - one->largest);
        }
        one->weight = (kept * one->weight) + weight;
        ww_vector_blend(one->sum, kept, value, weight * value_scale, pages->head_size);
    }
}

/* NULL after a failure. */
static const char *find_slice(const step *self, uint32_t column) {
    ww_host_call *host = &self->call->host;
    uint64_t place = ww_host_place(host, self->sequence, column);
    uint64_t size = host->pages->slice_size;
    if (!(place & WW_PLACE_FAR)) {
        return place ? (const char *)(uintptr_t)(place + (self->head * size)) : NULL;
    }
    ww_status status =
        ww_kv_far_move(host->kv, WW_GET, place, self->head * size, self->bounce, size);
    return ww_host_call_note(host, status) ? self->bounce : NULL;
}

/* The page is looked for only when a token needs it. */
static bool take_page(const step *self, uint32_t column, uint64_t end) {
    const ww_attention *attention = self->call->attention;
    uint32_t page_tokens = self->call->host.pages->page_tokens;
    uint64_t first = (uint64_t)column * page_tokens;
    uint64_t mask_row = (uint64_t)self->sequence * attention->mask_width;
    const char *slice = NULL;
    for (uint64_t token = first; token < ww_min(end, first + page_tokens); token++) {
        if (attention->mask && !attention->mask[mask_row + token]) {
            continue;
        }
        slice = slice ? slice : find_slice(self, column);
        if (!slice) {
            return false;
        }
        take_token(self, slice, (uint32_t)(token - first));
    }
    return true;
}

static bool take_share(const step *self) {
    attend_call *call = self->call;
    const ww_attention *attention = call->attention;
    const ww_selection *selection = &attention->selection;
    const ww_kv_pages *pages = call->host.pages;
    uint32_t length = ww_host_length(&call->host, self->sequence);
    uint64_t end = attention->mask ? ww_min(length, attention->mask_width) : length;
    uint64_t count = selection->columns ? selection->count : ww_divide_up(end, pages->page_tokens);
    uint64_t list = selection->per_head ? ((uint64_t)self->sequence * pages->heads) + self->head
                                        : self->sequence;
    bool sound = length > 0;
    for (uint64_t i = count * self->share / call->shares;
         sound && i < count * (self->share + 1) / call->shares; i++) {
        int32_t column = selection->columns ? selection->columns[(list * count) + i] : (int32_t)i;
        sound = column < 0 || take_page(self, (uint32_t)column, end);
    }
    return sound;
}

static void start_rows(const step *self) {
    const ww_queries *queries = &self->call->attention->queries;
    size_t size = self->call->host.pages->head_size;
    for (size_t i = 0; i < self->group; i++) {
        row *one = &self->rows[i];
        ww_vector_widen(one->query,
                        (const uint16_t *)queries->memory + ((first_row(self) + i) * size),
                        queries->dtype, size);
        memset(one->sum, 0, size * sizeof(float));
        one->largest = -INFINITY;
        one->weight = 0;
    }
}

static void finish_rows(const step *self, bool sound) {
    static const row failed = {.largest = NAN, .weight = NAN};
    const attend_call *call = self->call;
    size_t size = call->host.pages->head_size;
    size_t pitch = size * ww_dtype_bits(call->output_dtype) / 8;
    for (size_t i = 0; i < self->group; i++) {
        const row *one = sound ? &self->rows[i] : &failed;
        size_t index = (self->share * call->rows) + first_row(self) + i;
        ww_vector_narrow(call->outputs + (index * pitch), call->output_dtype, one->sum,
                         one->weight == 0 ? 0 : (float)(1 / one->weight), size);
        if (call->lses) {
            call->lses[index] = (float)(one->largest + log(one->weight));
        }
    }
}

static void run_step(void *argument, size_t index) {
    attend_call *call = argument;
    const ww_kv_pages *pages = call->host.pages;
    size_t bounce_size = ww_kv_has_far_tier(call->host.kv) ? pages->slice_size : 0;
    step self = {.call = call,
                 .sequence = (uint32_t)(index / pages->heads / call->shares),
                 .head = (uint32_t)(index % pages->heads),
                 .share = (uint32_t)(index / pages->heads % call->shares),
                 .group = call->attention->queries.heads / pages->heads};
    self.rows = malloc((self.group * sizeof(row)) + bounce_size);
    if (!self.rows) {
        ww_host_call_note(&call->host, ww_fail_memory());
        finish_rows(&self, false);
        return;
    }
    self.bounce = (char *)(self.rows + self.group);
    start_rows(&self);
    finish_rows(&self, take_share(&self));
    free(self.rows);
}

/* Enough for each worker to have a few steps, and for sums to stay short. */
static uint32_t count_shares(const attend_call *call) {
    const ww_attention *attention = call->attention;
    const ww_kv_pages *pages = call->host.pages;
    uint64_t columns =
        attention->selection.columns ? attention->selection.count : attention->sequences.width;
    uint64_t workers = ww_kv_context(call->host.kv)->crew.workers.limit;
    uint64_t shares = 4 * workers / attention->sequences.count / pages->heads;
    shares = ww_min(shares, columns * pages->page_tokens / LEAST_SHARE_TOKENS);
    shares = ww_max(shares, ww_divide_up(columns * pages->page_tokens, MOST_SHARE_TOKENS));
    shares = ww_min(shares, MOST_PARTS_SIZE / (call->rows * pages->head_size * sizeof(float)));
    return (uint32_t)ww_max(shares, 1);
}

ww_status ww_attend_on_host(ww_kv *kv, const ww_attention *attention) {
    const ww_kv_pages *pages = ww_kv_pages_of(kv);
    ww_dtype dtype = attention->f32_output ? WW_DTYPE_F32 : attention->queries.dtype;
    attend_call call = {.host = ww_host_call_on(kv, &attention->sequences),
                        .attention = attention,
                        .rows = (size_t)attention->sequences.count * attention->queries.heads,
                        .outputs = attention->output,
                        .output_dtype = dtype,
                        .lses = attention->lse};
    call.shares = count_shares(&call);
    size_t steps = (size_t)attention->sequences.count * pages->heads * call.shares;
    if (call.shares == 1) {
        return ww_host_call_run(&call.host, steps, run_step, &call);
    }
    size_t part_rows = call.shares * call.rows;
    float *parts = malloc(part_rows * (pages->head_size + 1) * sizeof(float));
    if (!parts) {
        return ww_fail_memory();
    }
    call.outputs = (char *)parts;
    call.output_dtype = WW_DTYPE_F32;
    call.lses = parts + (part_rows * pages->head_size);
    ww_status status = ww_host_call_run(&call.host, steps, run_step, &call);
    ww_status merged =
        ww_merge_on_host(attention->output, dtype, attention->lse,
                         &(ww_attention_parts){call.shares, (uint32_t)call.rows, pages->head_size,
                                               WW_DTYPE_F32, parts, call.lses});
    free(parts);
    return status != WW_OK ? status : merged;
}
