/* Spans are cut into tiles, which are summed side by side and then joined. */
#include "core/checksum.h"

#include "base/numbers.h"
#include "base/trace.h"
#include "kernels/polynomial.h"

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>
#include <warpway/memory.h>

/* Many times the warps that a GPU holds, for a model; yet long enough to hide a tile's set-up. */
#define TILE (128 * WW_KIB)
#define TILES_PER_STEP 16

static pthread_once_t once = PTHREAD_ONCE_INIT;
static uint32_t past_tile[4][256];

static void fill_table(void) {
    uint32_t factor = ww_factor_of(TILE);
    for (uint32_t byte = 0; byte < 4; byte++) {
        for (uint32_t value = 0; value < 256; value++) {
            past_tile[byte][value] = ww_times(value << (8 * byte), factor);
        }
    }
}

/* The register, after TILE more bytes of zeros. */
static uint32_t skip_tile(uint32_t state) {
    return past_tile[0][state & 255] ^ past_tile[1][(state >> 8) & 255] ^
           past_tile[2][(state >> 16) & 255] ^ past_tile[3][state >> 24];
}

uint32_t ww_checksum_join(uint32_t first, uint32_t second, uint64_t second_size) {
    return ww_times(first, ww_factor_of(second_size)) ^ second;
}

/* The first tile is the short one, so that joining needs only one factor. */
ww_status ww_checksum_cut(ww_tile_list *tiles, ww_span span) {
    for (uint64_t at = 0; at < span.size;) {
        uint32_t size = (uint32_t)(((span.size - at - 1) % TILE) + 1);
        ww_crc_tile tile = {(uintptr_t)span.start + at, size, at == 0 ? UINT32_MAX : 0};
        WW_TRY(WW_APPEND(*tiles, tile));
        at += size;
    }
    return WW_OK;
}

uint32_t ww_checksum_fold(const ww_crc_tile **next, uint64_t size) {
    pthread_once(&once, fill_table);
    uint32_t state = 0;
    for (uint64_t at = 0; at < size && *next; at += TILE) {
        state = skip_tile(state) ^ (*next)++->state;
    }
    return size > 0 ? ~state : 0;
}

static void sum_on_host(void *argument, size_t step) {
    ww_tile_list *tiles = argument;
    for (size_t i = step * TILES_PER_STEP; i < ww_min((step + 1) * TILES_PER_STEP, tiles->count);
         i++) {
        ww_crc_tile *tile = &tiles->items[i];
        tile->state = crc32_iscsi((unsigned char *)tile->start, (int)tile->size, tile->state);
    }
}

void ww_checksum_on_host(ww_context *context, ww_tile_list tiles) {
    ww_workers_for_each(&context->crew.workers, ww_divide_up(tiles.count, TILES_PER_STEP),
                        sum_on_host, &tiles);
}

ww_status ww_checksum_start(ww_gpu *gpu, ww_crc_job job) {
    return ww_gpu_launch(gpu, WW_KERNEL_CRC32C, ww_gpu_queue_stream(gpu, WW_GPU_KERNELS),
                         (unsigned)ww_divide_up(job.count, WW_CRC_TILES_PER_BLOCK), &job);
}

static ww_status sum_by_kernel(ww_context *context, ww_slot *slot, const ww_tile_list *tiles) {
    ww_gpu *gpu = context->gpu;
    uint64_t room = context->settings.chunk_size / sizeof(ww_crc_tile);
    for (size_t first = 0; first < tiles->count; first += room) {
        ww_crc_job job = {(ww_crc_tile *)slot->view, (uint32_t)ww_min(room, tiles->count - first)};
        memcpy(slot->host, tiles->items + first, job.count * sizeof(ww_crc_tile));
        WW_TRY(ww_checksum_start(gpu, job));
        WW_TRY(ww_gpu_queue_wait(gpu, WW_GPU_KERNELS));
        memcpy(tiles->items + first, slot->host, job.count * sizeof(ww_crc_tile));
    }
    return WW_OK;
}

/* For a GPU on which the kernels do not load. */
static ww_status sum_by_copying(ww_context *context, ww_slot *slot, const ww_tile_list *tiles) {
    for (ww_crc_tile *tile = tiles->items; tile < tiles->items + tiles->count; tile++) {
        for (uint64_t at = 0, step = 0; at < tile->size; at += step) {
            step = ww_min(tile->size - at, context->settings.chunk_size);
            WW_TRY(ww_gpu_copy(context->gpu, WW_GPU_FETCHES, slot->host, (char *)tile->start + at,
                               step));
            WW_TRY(ww_gpu_queue_wait(context->gpu, WW_GPU_FETCHES));
            tile->state = crc32_iscsi((unsigned char *)slot->host, (int)step, tile->state);
        }
    }
    return WW_OK;
}

static ww_status sum_on_gpu(ww_context *context, const ww_tile_list *tiles, void *stream) {
    WW_TRY(ww_gpu_stream_wait(context->gpu, stream, NULL, NULL));
    ww_slot *slot = NULL;
    WW_TRY(ww_staging_take(&slot, &context->crew.staging, 0));
    bool has_kernel = !*ww_gpu_about(context->gpu)->kernel_fault;
    ww_status status = (has_kernel ? sum_by_kernel : sum_by_copying)(context, slot, tiles);
    ww_staging_return(&context->crew.staging, slot);
    return status;
}

/* `tiles` is the host's list and the GPU's. Until the end, `crcs` says which each span is on. */
static ww_status sum_spans(uint32_t *crcs, ww_tile_list tiles[2], ww_context *context,
                           const ww_span *spans, size_t count, void *stream) {
    ww_gpu_allocation known = {0};
    for (size_t i = 0; i < count; i++) {
        bool on_gpu = false;
        if (spans[i].size > 0) {
            WW_TRY(ww_memory_locate(&on_gpu, &known, context, spans[i].start, spans[i].size));
        }
        crcs[i] = on_gpu;
        WW_TRY(ww_checksum_cut(&tiles[on_gpu], spans[i]));
    }
    if (tiles[1].count > 0) {
        WW_TRY(sum_on_gpu(context, &tiles[1], stream));
    }
    ww_checksum_on_host(context, tiles[0]);
    const ww_crc_tile *next[2] = {tiles[0].items, tiles[1].items};
    for (size_t i = 0; i < count; i++) {
        crcs[i] = ww_checksum_fold(&next[crcs[i]], spans[i].size);
    }
    return WW_OK;
}

ww_status ww_checksum_spans(uint32_t *crcs, ww_context *context, const ww_span *spans, size_t count,
                            void *stream) {
    WW_TRACE("warpway checksum");
    WW_TRY(ww_context_enter(context));
    ww_tile_list tiles[2] = {0};
    ww_status status = sum_spans(crcs, tiles, context, spans, count, stream);
    free(tiles[0].items);
    free(tiles[1].items);
    ww_context_leave(context);
    return status;
}

ww_status ww_memory_crc32c(uint32_t *crc, ww_context *context, const void *memory, uint64_t size) {
    WW_REQUIRE(crc);
    *crc = 0;
    if (size == 0) {
        return WW_OK;
    }
    WW_REQUIRE(memory);
    return ww_checksum_spans(crc, context, &(ww_span){memory, size}, 1, NULL);
}
