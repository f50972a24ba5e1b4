/* Finding a sequence's pages on the CPU, in a call that many workers share. */
#ifndef WW_KV_HOST_PAGES_H
#define WW_KV_HOST_PAGES_H

#include "kv/compute.h"

/* It goes on past a failure, and returns the first at the end. */
typedef struct ww_host_call {
    ww_kv *kv;
    const ww_kv_pages *pages;
    const ww_sequences *sequences;
    atomic_bool failed;
    ww_error failure;
} ww_host_call;

static inline ww_host_call ww_host_call_on(ww_kv *kv, const ww_sequences *sequences) {
    return (ww_host_call){.kv = kv, .pages = ww_kv_pages_of(kv), .sequences = sequences};
}

/* Keeps this thread's last failure, if `status` is one. Returns whether it is WW_OK. */
bool ww_host_call_note(ww_host_call *call, ww_status status);

ww_status ww_host_call_run(ww_host_call *call, size_t count,
                           void (*step)(void *argument, size_t index), void *argument);

/* Both give 0, and note the failure, for a bad one. */
uint32_t ww_host_length(ww_host_call *call, uint32_t sequence);
uint64_t ww_host_place(ww_host_call *call, uint32_t sequence, uint32_t column);

static inline ww_page ww_host_page(const ww_host_call *call, uint32_t sequence, uint32_t column) {
    return call->sequences->pages[((size_t)sequence * call->sequences->width) + column];
}

/* The keys' largest elements, and after them the smallest. */
static inline uint16_t *ww_host_summary(const ww_kv_pages *pages, ww_page page, uint32_t head) {
    return pages->summaries + ((((size_t)page * pages->heads) + head) * 2 * pages->head_size);
}

/* The offsets within a slice of a token's key or value, and of its scale. */
typedef enum ww_kv_side {
    WW_KV_KEY,
    WW_KV_VALUE
} ww_kv_side;

static inline size_t ww_host_vector_size(const ww_kv_pages *pages) {
    return (size_t)pages->head_size * (pages->dtype == WW_DTYPE_F8_E4M3 ? 1 : 2);
}

static inline size_t ww_host_vector_at(const ww_kv_pages *pages, ww_kv_side side, size_t token) {
    return (((size_t)side * pages->page_tokens) + token) * ww_host_vector_size(pages);
}

static inline size_t ww_host_scale_at(const ww_kv_pages *pages, ww_kv_side side, size_t token) {
    return ww_host_vector_at(pages, WW_KV_VALUE, pages->page_tokens) +
           ((((size_t)side * pages->page_tokens) + token) * sizeof(float));
}

#endif
