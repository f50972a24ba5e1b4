/* Launches attention: in one wave, or with far pages in as many as the bounce area takes. */
#include "base/numbers.h"
#include "kernels/attention.h"
#include "kv/compute.h"
#include "platform/gpu_kv.h"

#define BOUNCE_SIZE (64 * WW_MIB)
/* Less than this is not worth a block, nor a part to merge. */
#define LEAST_SHARE_SIZE (64 * WW_KIB)
/* A row counts as at least this much, since its start and end leave a block idle. */
#define LEAST_ROW_SIZE (128 * WW_KIB)

/* Offsets in the workspace. Two results take turns to carry a sequence from wave to wave. */
typedef struct workspace {
    uint64_t spans;
    uint64_t lses;
    uint64_t outputs;
    uint64_t carried[2];
    uint64_t bounce;
    uint64_t bounce_pages;
    uint64_t size;
} workspace;

static uint64_t reserve(workspace *room, uint64_t size) {
    uint64_t offset = room->size;
    room->size += ww_round_up(size, 256);
    return offset;
}

static uint32_t most_shares(const ww_gpu *gpu, uint32_t group) {
    return (uint32_t)ww_max(ww_gpu_about(gpu)->multiprocessors / ww_divide_up(group, WW_TILE_HEADS),
                            1);
}

static workspace lay_out(const ww_kv *kv, uint64_t sequences, uint32_t query_heads) {
    const ww_kv_pages *pages = ww_kv_pages_of(kv);
    uint32_t group = query_heads / pages->heads;
    uint64_t rows = sequences * pages->heads;
    uint64_t vectors = (most_shares(ww_kv_context(kv)->gpu, group) + rows) * group;
    workspace room = {0};
    room.spans = reserve(&room, rows * sizeof(ww_part_span));
    room.lses = reserve(&room, vectors * sizeof(float));
    room.outputs = reserve(&room, vectors * pages->head_size * sizeof(float));
    for (size_t i = 0; i < WW_COUNT(room.carried); i++) {
        room.carried[i] = reserve(&room, sizeof(float) * query_heads * (pages->head_size + 1));
    }
    if (ww_kv_has_far_tier(kv)) {
        room.bounce_pages = ww_max(BOUNCE_SIZE / pages->page_size, 1);
        room.bounce = reserve(&room, room.bounce_pages * pages->page_size);
    }
    return room;
}

uint64_t ww_attend_gpu_workspace(ww_kv *kv, uint32_t sequences, uint32_t query_heads) {
    return lay_out(kv, sequences, query_heads).size;
}

static ww_status launch_merge(ww_gpu *gpu, ww_merge_job *job, uint64_t usual_parts, void *stream) {
    for (job->ways = 1;
         job->ways < WW_MERGE_WARPS && usual_parts > (uint64_t)WW_MERGE_IN_FLIGHT * job->ways;) {
        job->ways *= 2;
    }
    uint64_t warps =
        ww_divide_up(job->parts.head_size, WW_MERGE_ELEMENTS) * job->parts.rows * job->ways;
    /* Small blocks spread over more multiprocessors. */
    unsigned each = (unsigned)ww_max(job->ways, 2);
    ww_kv_launch shape = {.blocks = ww_divide_up(warps, each), .threads = 32 * each, .early = true};
    return ww_gpu_kv_launch(gpu, WW_KV_MERGE, shape, stream, job);
}

ww_status ww_merge_on_gpu(ww_context *context, void *output, ww_dtype dtype, float *lse,
                          const ww_attention_parts *parts, void *stream) {
    WW_TRY(ww_gpu_kv_load(context->gpu));
    ww_merge_job job = {.parts = *parts, .group = parts->rows, .output = output, .dtype = dtype};
    job.lse = lse;
    return launch_merge(context->gpu, &job, parts->count, stream);
}

static ww_status launch_fetch(ww_kv *kv, const ww_wave *wave, void *stream) {
    ww_gpu *gpu = ww_kv_context(kv)->gpu;
    ww_fetch_job job = {*wave, ww_kv_pe(kv)};
    ww_kv_launch shape = {
        .blocks = ww_min(ww_gpu_about(gpu)->multiprocessors, ww_kv_most_waiting_blocks(kv)),
        .threads = WW_FETCH_THREADS};
    return ww_gpu_kv_launch(gpu, WW_KV_FETCH, shape, stream, &job);
}

/* If rows are equally long, shares that end with them spare blocks a second start, and keep the
 * heads of a page in step, which suits DRAM. That is worth an eighth of the multiprocessors. */
static void split(ww_attend_job *job, const ww_gpu *gpu, uint32_t tile_size) {
    const ww_wave *wave = &job->wave;
    uint32_t rows = wave->sequence_count * wave->pages.heads;
    uint64_t row_size =
        ww_max((uint64_t)wave->entry_count * wave->pages.slice_size, LEAST_ROW_SIZE);
    uint32_t most =
        (uint32_t)ww_min(most_shares(gpu, job->group), rows * row_size / LEAST_SHARE_SIZE);
    uint32_t rows_each = (uint32_t)ww_divide_up(rows, most);
    uint32_t aligned = rows <= most ? most / rows * rows : rows / rows_each;
    job->shares = rows % rows_each == 0 && 8 * aligned >= 7 * most ? aligned : most;
    job->pitch_step = job->shares % rows ? 1 : job->shares / rows;
    job->least_pitch = LEAST_ROW_SIZE / tile_size;
}

static ww_status launch_attend(ww_gpu *gpu, ww_attend_job *job, void *stream) {
    const ww_kv_pages *pages = &job->wave.pages;
    bool fp8 = pages->dtype == WW_DTYPE_F8_E4M3;
    uint32_t warp_size = ww_attend_warp_size(pages->head_size, fp8);
    unsigned warps = (unsigned)ww_min(ww_gpu_about(gpu)->shared_size / warp_size, WW_ATTEND_WARPS);
    split(job, gpu, ww_tile_size(pages->head_size, fp8));
    uint64_t head_tiles = ww_divide_up(job->group, WW_TILE_HEADS);
    ww_kv_launch shape = {.blocks = job->shares * head_tiles,
                          .threads = 32 * warps,
                          /* Over half, so that no two blocks share a multiprocessor. */
                          .shared_size =
                              (unsigned)ww_max((uint64_t)warps * warp_size,
                                               ww_gpu_about(gpu)->shared_size / 2 + 1024),
                          .early = true};
    unsigned variant =
        (fp8 ? 6 : 0) + (pages->dtype == WW_DTYPE_F16 ? 3 : 0) + (pages->head_size / 128);
    return ww_gpu_kv_launch(gpu, WW_KV_ATTEND + variant, shape, stream, job);
}

/* Merges a wave's parts, and what earlier waves left of its sequence. */
static ww_status finish_wave(ww_gpu *gpu, const ww_attend_job *attended,
                             const ww_attention *attention, const float *carried, float *carry,
                             void *stream) {
    const ww_wave *wave = &attended->wave;
    uint32_t heads = attention->queries.heads;
    uint32_t head_size = wave->pages.head_size;
    uint64_t first_row = (uint64_t)wave->first_sequence * heads;
    uint64_t elements = (uint64_t)heads * head_size;
    ww_merge_job job = {.parts = {.rows = wave->sequence_count * heads,
                                  .head_size = head_size,
                                  .dtype = WW_DTYPE_F32,
                                  .outputs = attended->outputs,
                                  .lses = attended->lses},
                        .spans = attended->spans,
                        .group = attended->group,
                        .carried = carried,
                        .carried_lse = carried ? carried + elements : NULL,
                        .dtype = carry || attention->f32_output ? WW_DTYPE_F32
                                                                : attention->queries.dtype};
    if (carry) {
        job.output = carry;
        job.lse = carry + elements;
    } else {
        job.output =
            (char *)attention->output + (first_row * head_size * (attention->f32_output ? 4 : 2));
        job.lse = attention->lse ? attention->lse + first_row : NULL;
    }
    /* With unequal lengths, one sequence may have most of the shares. */
    uint64_t rows = (uint64_t)wave->pages.heads * ww_divide_up(wave->sequence_count, 8);
    return launch_merge(gpu, &job, attended->shares / rows, stream);
}

static ww_status run_waves(ww_kv *kv, ww_attend_job *job, const ww_attention *attention,
                           const workspace *room, void *stream) {
    ww_gpu *gpu = ww_kv_context(kv)->gpu;
    ww_wave *wave = &job->wave;
    uint32_t entries = wave->selection.columns ? wave->selection.count : wave->sequences.width;
    uint32_t page_tiles = wave->pages.heads * wave->pages.page_tokens / WW_TILE_TOKENS;
    uint64_t most_pages = wave->bounce ? room->bounce_pages : WW_MOST_TILES_IN_WAVE / page_tiles;
    const float *carried = NULL;
    for (unsigned turn = 0; wave->first_sequence < wave->sequences.count; turn++) {
        wave->sequence_count = (uint32_t)ww_min(ww_max(most_pages / ww_max(entries, 1), 1),
                                                wave->sequences.count - wave->first_sequence);
        wave->entry_count = (uint32_t)ww_min(most_pages, entries - wave->first_entry);
        bool last = wave->first_entry + wave->entry_count == entries;
        float *carry =
            last ? NULL : (float *)((char *)attention->workspace + room->carried[turn % 2]);
        if (wave->bounce) {
            WW_TRY(launch_fetch(kv, wave, stream));
        }
        WW_TRY(launch_attend(gpu, job, stream));
        WW_TRY(finish_wave(gpu, job, attention, carried, carry, stream));
        carried = carry;
        wave->first_entry = last ? 0 : wave->first_entry + wave->entry_count;
        wave->first_sequence += last ? wave->sequence_count : 0;
    }
    return WW_OK;
}

ww_status ww_attend_on_gpu(ww_kv *kv, const ww_attention *attention, void *stream) {
    const ww_kv_pages *pages = ww_kv_pages_of(kv);
    workspace room = lay_out(kv, attention->sequences.count, attention->queries.heads);
    char *memory = attention->workspace;
    /* Pages may become far between a graph's launches. */
    bool in_waves = room.bounce_pages > 0 && ww_kv_has_far_pages(kv);
    if (room.bounce_pages > 0 && !in_waves) {
        WW_TRY(ww_gpu_stream_is_captured(&in_waves, stream));
    }
    ww_attend_job job = {.wave = {.pages = *pages,
                                  .sequences = attention->sequences,
                                  .selection = attention->selection,
                                  .mask = attention->mask,
                                  .mask_width = attention->mask_width,
                                  .bounce = in_waves ? memory + room.bounce : NULL},
                         .queries = attention->queries,
                         .scale = attention->scale,
                         .group = attention->queries.heads / pages->heads,
                         .outputs = (float *)(memory + room.outputs),
                         .lses = (float *)(memory + room.lses),
                         .spans = (ww_part_span *)(memory + room.spans)};
    return run_waves(kv, &job, attention, &room, stream);
}
