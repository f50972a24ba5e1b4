#include "kv/host_pages.h"

bool ww_host_call_note(ww_host_call *call, ww_status status) {
    if (status != WW_OK && !atomic_exchange(&call->failed, true)) {
        call->failure = *ww_error_last();
    }
    return status == WW_OK;
}

ww_status ww_host_call_run(ww_host_call *call, size_t count, void (*step)(void *, size_t),
                           void *argument) {
    ww_workers_for_each(&ww_kv_context(call->kv)->crew.workers, count, step, argument);
    return ww_error_recall(&call->failure);
}

static void report(ww_host_call *call, ww_kv_fault_kind kind, uint32_t sequence, int32_t value) {
    if (!call->failed) {
        ww_host_call_note(call, ww_kv_explain(call->kv, ww_kv_fault_word(kind, sequence, value)));
    }
}

uint32_t ww_host_length(ww_host_call *call, uint32_t sequence) {
    int32_t length = call->sequences->lengths[sequence];
    if (!ww_kv_length_is_valid(call->pages, call->sequences, length)) {
        report(call, WW_KV_BAD_LENGTH, sequence, length);
        return 0;
    }
    return (uint32_t)length;
}

uint64_t ww_host_place(ww_host_call *call, uint32_t sequence, uint32_t column) {
    ww_page page = ww_host_page(call, sequence, column);
    uint64_t place = ww_kv_place(call->pages, page);
    if (!place) {
        report(call, WW_KV_BAD_PAGE, sequence, page);
    }
    return place;
}
