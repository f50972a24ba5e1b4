/* Runs a step on the GPU. */
#include "kv/store.h"

#include "base/numbers.h"
#include "platform/gpu_kv.h"

/* Each has 32 KiB in flight, so these cover PCIe's latency many times over, and leave the other
 * multiprocessors to the model. */
#define LINK_BLOCKS 32
#define FAR_BLOCKS 32
#define BLOCKS_PER_MULTIPROCESSOR 3

/* An unmapped peer that shares the GPU answers by a kernel, which needs a multiprocessor. */
uint64_t ww_kv_most_waiting_blocks(const ww_kv *kv) {
    return kv->tiers[WW_TIER_PEER].far ? ww_divide_up(ww_gpu_about(kv->gpu)->multiprocessors, 2)
                                       : INT32_MAX;
}

static ww_status launch(const ww_kv *kv, const ww_kv_step *step, ww_kv_kernel kernel,
                        uint64_t blocks, unsigned shared_size, ww_kv_copy_job *job) {
    ww_kv_launch shape = {
        .blocks = blocks, .threads = WW_KV_COPY_THREADS, .shared_size = shared_size};
    return ww_gpu_kv_launch(kv->gpu, kernel, shape, step->stream, job);
}

static ww_status launch_near(const ww_kv *kv, const ww_kv_step *step, ww_kv_copy_job *job) {
    uint64_t spans =
        job->count * ww_divide_up(job->pages.page_size, ww_kv_span_size(job->alignment));
    uint64_t most = step->crosses_link ? LINK_BLOCKS
                                       : (uint64_t)ww_gpu_about(kv->gpu)->multiprocessors *
                                             BLOCKS_PER_MULTIPROCESSOR;
    if (job->kind != WW_KV_SEAT_PAGES) {
        uint64_t blocks = ww_min(ww_divide_up(spans, WW_KV_COPY_THREADS / 32), most);
        WW_TRY(launch(kv, step, WW_KV_COPY_NEAR, blocks, 0, job));
    }
    return job->kind == WW_KV_SEAT_PAGES || job->kind == WW_KV_MOVE_PAGES
               ? launch(kv, step, WW_KV_SET_PLACES, ww_divide_up(job->count, WW_KV_COPY_THREADS), 0,
                        job)
               : WW_OK;
}

static ww_status launch_far(const ww_kv *kv, const ww_kv_step *step, ww_kv_copy_job *job) {
    bool bounces =
        job->kind == WW_KV_MOVE_PAGES && kv->tiers[WW_TIER_PEER].far && kv->tiers[WW_TIER_FILE].far;
    uint64_t pieces = job->count * ww_max(job->part_count, 1);
    uint64_t blocks = ww_min(ww_min(pieces, FAR_BLOCKS), ww_kv_most_waiting_blocks(kv));
    return launch(kv, step, WW_KV_COPY_FAR, blocks, bounces ? WW_KV_BOUNCE_SIZE : 0, job);
}

ww_status ww_kv_copy_on_gpu(ww_kv *kv, const ww_kv_step *step, ww_kv_copy_job job) {
    job.entries = (ww_kv_entry *)(kv->steps.lists.view + step->offset);
    job.parts = (const uint64_t *)(job.entries + step->near_count + step->far_count);
    job.count = step->near_count;
    WW_TRY(job.count > 0 ? launch_near(kv, step, &job) : WW_OK);
    job.entries += step->near_count;
    job.count = step->far_count;
    return job.count > 0 ? launch_far(kv, step, &job) : WW_OK;
}
