/* Gets the far pages that a wave needs into its bounce area. */
#pragma once

#include "kernels/far.cuh"
#include "kernels/wave.cuh"

/* Larger pages go slice by slice, so that a wave has enough gets in flight. */
#define WW_MOST_FETCHED_WHOLE (256 * 1024)

/* The whole block calls this. */
WW_DEVICE bool has_live_token(const ww_wave &wave, const wave_row &row, uint32_t column) {
    return __syncthreads_or(threadIdx.x < wave.pages.page_tokens / WW_TILE_TOKENS &&
                            live_tokens(wave, row, column, threadIdx.x));
}

extern "C" __global__ void __launch_bounds__(WW_FETCH_THREADS)
    ww_kv_fetch(const __grid_constant__ ww_fetch_job job) {
    const ww_wave &wave = job.wave;
    bool by_slice = wave.selection.per_head || wave.pages.page_size > WW_MOST_FETCHED_WHOLE;
    uint32_t pieces = by_slice ? wave.pages.heads : 1;
    uint64_t size = by_slice ? wave.pages.slice_size : wave.pages.page_size;
    uint32_t items = wave.sequence_count * wave.entry_count * pieces;
    for (uint32_t item = blockIdx.x; item < items; item += gridDim.x) {
        uint32_t entry = item / pieces % wave.entry_count;
        wave_row row = {item / pieces / wave.entry_count, item % pieces, 0};
        row.length = length_of(wave, row.sequence);
        uint32_t column = column_of(wave, row, entry);
        if (!has_live_token(wave, row, column)) {
            continue;
        }
        ww_page page = page_of(wave, row, column);
        uint64_t place = ww_kv_place(&wave.pages, page);
        uint64_t offset = row.head * size;
        char *bounced = bounced_page(wave, row, entry) + offset;
        if ((place & WW_PLACE_FAR) &&
            ww_get<WW_BLOCK>(job.pe, bounced, ww_kv_far_address(&wave.pages, place, offset),
                             size) != WW_OK) {
            report(wave, row, WW_KV_FAILED_IO, page);
            /* NaN in every dtype, so that no result that needs it can pass for an answer. */
            for (uint64_t word = threadIdx.x; word < size / 4; word += blockDim.x) {
                ((uint32_t *)bounced)[word] = UINT32_MAX;
            }
        }
    }
}
