/* Appending and reading tokens on the CPU. A step takes those that fall in one page. */
#include "kv/host_pages.h"

#include "base/numbers.h"
#include "kv/host_vectors.h"

#include <string.h>

#define RUN_BYTES (32 * WW_KIB)
#define MOST_RUN_TOKENS (RUN_BYTES / 64)
#define BF16_INFINITY 0x7F80
#define BF16_MINUS_INFINITY 0xFF80

typedef struct tokens_call {
    ww_host_call host;
    ww_operation operation;
    const ww_tokens *tokens;
    size_t sequence_steps;
} tokens_call;

/* Consecutive tokens of one head in one page. */
typedef struct run {
    tokens_call *call;
    uint32_t sequence;
    uint32_t head;
    uint64_t place; /* 0 for padding, and for what is bad */
    uint32_t row;   /* the first's, in the caller's arrays */
    uint32_t token; /* and in the page */
    uint32_t count; /* at least 1 */
} run;

static uint16_t *callers_vector(const run *self, ww_kv_side side, uint64_t i) {
    const ww_tokens *tokens = self->call->tokens;
    const ww_vectors *vectors = side == WW_KV_KEY ? &tokens->keys : &tokens->values;
    return (uint16_t *)vectors->memory + (self->sequence * vectors->sequence_stride) +
           ((self->row + i) * vectors->token_stride) + (self->head * vectors->head_stride);
}

static bool move_bytes(const run *self, ww_operation operation, size_t offset, void *memory,
                       size_t size) {
    tokens_call *call = self->call;
    offset += (size_t)self->head * call->host.pages->slice_size;
    if (self->place & WW_PLACE_FAR) {
        return ww_host_call_note(&call->host, ww_kv_far_move(call->host.kv, operation, self->place,
                                                             offset, memory, size));
    }
    void *stored = (void *)(uintptr_t)(self->place + offset);
    memcpy(operation == WW_PUT ? stored : memory, operation == WW_PUT ? memory : stored, size);
    return true;
}

/* Between the page and arrays that are laid out like it. */
static bool move_side(const run *self, ww_operation operation, ww_kv_side side, uint8_t *vectors,
                      float *scales) {
    const ww_kv_pages *pages = self->call->host.pages;
    return self->place &&
           move_bytes(self, operation, ww_host_vector_at(pages, side, self->token), vectors,
                      self->count * ww_host_vector_size(pages)) &&
           (pages->dtype != WW_DTYPE_F8_E4M3 ||
            move_bytes(self, operation, ww_host_scale_at(pages, side, self->token), scales,
                       self->count * sizeof *scales));
}

static bool append_side(const run *self, ww_kv_side side) {
    const ww_kv_pages *pages = self->call->host.pages;
    size_t size = ww_host_vector_size(pages);
    uint8_t vectors[RUN_BYTES];
    float scales[MOST_RUN_TOKENS];
    uint32_t i = 0;
    do {
        if (pages->dtype == WW_DTYPE_F8_E4M3) {
            float wide[WW_MOST_HEAD_SIZE];
            ww_vector_widen(wide, callers_vector(self, side, i), self->call->tokens->dtype, size);
            scales[i] = ww_vector_quantise(vectors + (i * size), wide, size);
        } else {
            memcpy(vectors + (i * size), callers_vector(self, side, i), size);
        }
    } while (++i < self->count);
    return move_side(self, WW_PUT, side, vectors, scales);
}

static void read_side(const run *self, ww_kv_side side) {
    const ww_kv_pages *pages = self->call->host.pages;
    size_t size = ww_host_vector_size(pages);
    _Alignas(uint16_t) uint8_t vectors[RUN_BYTES];
    float scales[MOST_RUN_TOKENS];
    bool sound = move_side(self, WW_GET, side, vectors, scales);
    for (uint32_t i = 0; i < self->count; i++) {
        uint16_t *vector = callers_vector(self, side, i);
        if (!sound) {
            memset(vector, 0, pages->head_size * sizeof *vector);
        } else if (pages->dtype == WW_DTYPE_F8_E4M3) {
            float wide[WW_MOST_HEAD_SIZE];
            ww_vector_widen(wide, vectors + (i * size), pages->dtype, size);
            ww_vector_narrow(vector, self->call->tokens->dtype, wide, scales[i], size);
        } else {
            memcpy(vector, vectors + (i * size), size);
        }
    }
}

/* Rounding keeps order, so it may come after the comparisons. */
static void summarise(const run *self, ww_page page) {
    size_t size = self->call->host.pages->head_size;
    uint16_t *summary = ww_host_summary(self->call->host.pages, page, self->head);
    for (size_t i = 0; self->token == 0 && i < size; i++) {
        summary[i] = BF16_MINUS_INFINITY;
        summary[size + i] = BF16_INFINITY;
    }
    float range[2 * WW_MOST_HEAD_SIZE];
    ww_vector_widen(range, summary, WW_DTYPE_BF16, 2 * size);
    for (uint32_t token = 0; token < self->count; token++) {
        float key[WW_MOST_HEAD_SIZE];
        ww_vector_widen(key, callers_vector(self, WW_KV_KEY, token), self->call->tokens->dtype,
                        size);
        for (size_t i = 0; i < size; i++) {
            range[i] = key[i] > range[i] ? key[i] : range[i];
            range[size + i] = key[i] < range[size + i] ? key[i] : range[size + i];
        }
    }
    ww_vector_narrow(summary, WW_DTYPE_BF16, range, 1, 2 * size);
}

static void move_run(const run *self, uint32_t column) {
    const ww_host_call *host = &self->call->host;
    if (self->call->operation == WW_GET) {
        read_side(self, WW_KV_KEY);
        read_side(self, WW_KV_VALUE);
    } else if (self->place && append_side(self, WW_KV_KEY) && append_side(self, WW_KV_VALUE) &&
               host->pages->summaries) {
        summarise(self, ww_host_page(host, self->sequence, column));
    }
}

/* Steps go back from a sequence's last page. Padding lies in columns below 0, and a sequence with
 * a bad length is all padding. */
static void run_step(void *argument, size_t index) {
    tokens_call *call = argument;
    const ww_kv_pages *pages = call->host.pages;
    run self = {.call = call, .sequence = (uint32_t)(index / call->sequence_steps)};
    int64_t length = ww_host_length(&call->host, self.sequence);
    int64_t column = (int64_t)ww_divide_up((uint64_t)length, pages->page_tokens) - 1 -
                     (int64_t)(index % call->sequence_steps);
    int64_t first_given = length - call->tokens->count;
    int64_t page_start = column * pages->page_tokens;
    int64_t start = page_start > first_given ? page_start : first_given;
    int64_t end =
        page_start + pages->page_tokens < length ? page_start + pages->page_tokens : length;
    if (start < end && column >= 0) {
        self.place = ww_host_place(&call->host, self.sequence, (uint32_t)column);
    }
    for (int64_t at = start; at < end; at += self.count) {
        self.row = (uint32_t)(at - first_given);
        self.token = (uint32_t)(at - page_start);
        self.count = (uint32_t)ww_min((uint64_t)(end - at), RUN_BYTES / ww_host_vector_size(pages));
        for (self.head = 0; self.head < pages->heads; self.head++) {
            move_run(&self, (uint32_t)column);
        }
    }
}

ww_status ww_tokens_on_host(ww_kv *kv, ww_operation operation, const ww_sequences *sequences,
                            const ww_tokens *tokens) {
    tokens_call call = {ww_host_call_on(kv, sequences), operation, tokens,
                        ww_divide_up(tokens->count - 1, ww_kv_pages_of(kv)->page_tokens) + 1};
    return ww_host_call_run(&call.host, sequences->count * call.sequence_steps, run_step, &call);
}
