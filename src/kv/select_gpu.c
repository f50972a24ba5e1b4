/* Launches the kernels that choose pages. */
#include "base/numbers.h"
#include "kernels/attention.h"
#include "kv/compute.h"
#include "platform/gpu_kv.h"

ww_status ww_score_on_gpu(ww_kv *kv, float *scores, bool per_head, const ww_sequences *sequences,
                          const ww_queries *queries, void *stream) {
    ww_score_job job = {*ww_kv_pages_of(kv), *sequences, *queries, NULL, per_head};
    job.scores = scores;
    ww_kv_launch shape = {.blocks =
                              sequences->count * ww_divide_up(sequences->width, WW_SCORE_COLUMNS),
                          .threads = 32 * (unsigned)ww_min(job.pages.heads, WW_SCORE_WARPS),
                          .early = true};
    return ww_gpu_kv_launch(ww_kv_context(kv)->gpu, WW_KV_SCORE, shape, stream, &job);
}

ww_status ww_top_k_on_gpu(ww_context *context, int32_t *indices, const ww_scores *scores,
                          uint32_t k, void *stream) {
    WW_TRY(ww_gpu_kv_load(context->gpu));
    ww_top_k_job job = {*scores, k, 1, NULL};
    job.indices = indices;
    uint64_t threads = ww_divide_up(scores->count, WW_TOP_K_HELD);
    unsigned most = ww_gpu_kv_of(context->gpu)->sm >= 90 ? WW_TOP_K_BLOCKS : 1;
    /* Rows that fill the GPU gain nothing by being split. */
    most = (unsigned)ww_min(most, ww_gpu_about(context->gpu)->multiprocessors / scores->rows);
    while (2 * job.blocks <= most && threads > (uint64_t)job.blocks * WW_TOP_K_THREADS / 2) {
        job.blocks *= 2;
    }
    threads = ww_round_up(ww_divide_up(threads, job.blocks), 32);
    ww_kv_launch shape = {.blocks = (uint64_t)scores->rows * job.blocks,
                          .threads = (unsigned)ww_min(threads, WW_TOP_K_THREADS),
                          .cluster = job.blocks,
                          .early = true};
    return ww_gpu_kv_launch(context->gpu, WW_KV_TOP_K, shape, stream, &job);
}
