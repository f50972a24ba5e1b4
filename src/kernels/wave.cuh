/* Which tokens and pages a wave attends to. The kernel that fetches far pages and the one that
 * reads them must agree on that.
 *
 * Tables are read past the L1, which would keep what attention saw before they were final. */
#pragma once

#include "kernels/attention.h"
#include "kernels/ptx.cuh"

/* `sequence` and `entry` count from the wave's first. */
struct wave_row {
    uint32_t sequence;
    uint32_t head;
    uint32_t length; /* 0 if it is not valid */
};

WW_DEVICE uint32_t length_of(const ww_wave &wave, uint32_t sequence) {
    int32_t length = __ldcg(wave.sequences.lengths + wave.first_sequence + sequence);
    return ww_kv_length_is_valid(&wave.pages, &wave.sequences, length) ? length : 0;
}

WW_DEVICE uint32_t column_of(const ww_wave &wave, const wave_row &row, uint32_t entry) {
    const ww_selection &selection = wave.selection;
    uint64_t list = wave.first_sequence + row.sequence;
    list = selection.per_head ? (list * wave.pages.heads) + row.head : list;
    entry += wave.first_entry;
    return selection.columns ? __ldcg(selection.columns + (list * selection.count) + entry) : entry;
}

/* A bit for each token of a page's tile that counts. */
WW_DEVICE uint32_t live_tokens(const ww_wave &wave, const wave_row &row, uint32_t column,
                               uint32_t tile) {
    uint32_t first = (column * wave.pages.page_tokens) + (tile * WW_TILE_TOKENS);
    uint32_t end = wave.mask ? min(row.length, wave.mask_width) : row.length;
    if (column >= wave.sequences.width || first >= end) {
        return 0;
    }
    uint32_t count = min(end - first, WW_TILE_TOKENS);
    if (!wave.mask) {
        return (1U << count) - 1;
    }
    const uint8_t *bytes =
        wave.mask + ((uint64_t)(wave.first_sequence + row.sequence) * wave.mask_width) + first;
    uint32_t live = 0;
#pragma unroll
    for (uint32_t token = 0; token < WW_TILE_TOKENS; token++) {
        live |= (uint32_t)(token < count && bytes[token]) << token;
    }
    return live;
}

WW_DEVICE ww_page page_of(const ww_wave &wave, const wave_row &row, uint32_t column) {
    uint64_t sequence = wave.first_sequence + row.sequence;
    return __ldcg(wave.sequences.pages + (sequence * wave.sequences.width) + column);
}

WW_DEVICE char *bounced_page(const ww_wave &wave, const wave_row &row, uint32_t entry) {
    return wave.bounce + (((row.sequence * wave.entry_count) + entry) * wave.pages.page_size);
}

WW_DEVICE void report(const ww_wave &wave, const wave_row &row, ww_kv_fault_kind kind,
                      int32_t value) {
    ww_kv_report(wave.pages, kind, wave.first_sequence + row.sequence, value);
}
