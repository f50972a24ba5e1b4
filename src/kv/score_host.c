/* Scoring pages from their summaries, on the CPU. A step takes some columns of one sequence. */
#include "kv/host_pages.h"

#include "base/numbers.h"
#include "kv/host_vectors.h"

#include <math.h>

/* So that their summaries stay in the cache from one query head to the next. */
#define STEP_COLUMNS 64

typedef struct score_call {
    ww_host_call host;
    const ww_queries *queries;
    float *scores;
    bool per_head;
    size_t sequence_steps;
} score_call;

static void load_query(float *wide, const score_call *call, uint32_t sequence, uint32_t head) {
    const ww_queries *queries = call->queries;
    size_t size = call->host.pages->head_size;
    size_t row = ((size_t)sequence * queries->heads) + head;
    uint16_t rounded[WW_MOST_HEAD_SIZE];
    ww_vector_widen(wide, (const uint16_t *)queries->memory + (row * size), queries->dtype, size);
    ww_vector_narrow(rounded, WW_DTYPE_BF16, wide, 1, size);
    ww_vector_widen(wide, rounded, WW_DTYPE_BF16, size);
}

static void run_step(void *argument, size_t index) {
    score_call *call = argument;
    const ww_kv_pages *pages = call->host.pages;
    size_t width = call->host.sequences->width;
    uint32_t sequence = (uint32_t)(index / call->sequence_steps);
    uint32_t first = (uint32_t)(index % call->sequence_steps) * STEP_COLUMNS;
    uint32_t count = (uint32_t)ww_min(STEP_COLUMNS, width - first);
    uint64_t used = ww_divide_up(ww_host_length(&call->host, sequence), pages->page_tokens);
    size_t lists = call->per_head ? pages->heads : 1;
    float *scores = call->scores + (sequence * lists * width) + first;

    bool summarised[STEP_COLUMNS];
    for (uint32_t i = 0; i < count; i++) {
        bool sound = first + i < used && ww_host_place(&call->host, sequence, first + i);
        summarised[i] = sound && first + i + 1 < used;
        for (size_t list = 0; list < lists; list++) {
            scores[(list * width) + i] = sound && !summarised[i] ? INFINITY : -INFINITY;
        }
    }
    for (uint32_t query = 0; first < used && query < call->queries->heads; query++) {
        uint32_t head = query * pages->heads / call->queries->heads;
        float *list = scores + (call->per_head ? head * width : 0);
        float wide[WW_MOST_HEAD_SIZE];
        load_query(wide, call, sequence, query);
        for (uint32_t i = 0; i < count; i++) {
            if (summarised[i]) {
                const uint16_t *summary =
                    ww_host_summary(pages, ww_host_page(&call->host, sequence, first + i), head);
                list[i] = fmaxf(list[i], ww_vector_bound(wide, summary, summary + pages->head_size,
                                                         pages->head_size));
            }
        }
    }
}

ww_status ww_score_on_host(ww_kv *kv, float *scores, bool per_head, const ww_sequences *sequences,
                           const ww_queries *queries) {
    score_call call = {.host = ww_host_call_on(kv, sequences),
                       .queries = queries,
                       .per_head = per_head,
                       .sequence_steps = ww_divide_up(sequences->width, STEP_COLUMNS)};
    call.scores = scores;
    return ww_host_call_run(&call.host, sequences->count * call.sequence_steps, run_step, &call);
}
