#include "base/numbers.h"
#include "kernels/attention.h"
#include "kv/compute.h"
#include "platform/gpu_kv.h"

ww_status ww_tokens_on_gpu(ww_kv *kv, ww_operation operation, const ww_sequences *sequences,
                           const ww_tokens *tokens, void *stream) {
    ww_tokens_job job = {.pages = *ww_kv_pages_of(kv),
                         .sequences = *sequences,
                         .tokens = *tokens,
                         .pe = ww_kv_pe(kv),
                         .append = operation == WW_PUT};
    job.touched = (uint32_t)ww_divide_up(tokens->count - 1, job.pages.page_tokens) + 1;
    job.items = (uint64_t)sequences->count * job.touched * job.pages.heads;
    ww_kv_launch shape = {.blocks = ww_min(job.items, ww_kv_most_waiting_blocks(kv)),
                          .threads = WW_TOKENS_THREADS};
    return ww_gpu_kv_launch(ww_kv_context(kv)->gpu, WW_KV_TOKENS, shape, stream, &job);
}
