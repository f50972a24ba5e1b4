/* The jobs of the kernels that compute over a KV store. */
#ifndef WW_KERNELS_ATTENTION_H
#define WW_KERNELS_ATTENTION_H

#include "kernels/kv.h"

#include <warpway/attention.h>

/* A warp takes a tile of tokens at a time, for a tile of the query heads that share them. */
#define WW_TILE_TOKENS 16
#define WW_TILE_HEADS 16
#define WW_ATTEND_WARPS 8
#define WW_ATTEND_STAGES 2
/* What a block asks of the L2 while it waits for the kernel before. */
#define WW_ATTEND_HEAD_START (64 << 10)

WW_KV_INLINE uint32_t ww_tile_size(uint32_t head_size, bool fp8) {
    return 2 * WW_TILE_TOKENS * (fp8 ? head_size + 4 : 2 * head_size);
}

/* Shared memory for a warp: its tiles in flight, and afterwards its result. */
WW_KV_INLINE uint32_t ww_attend_warp_size(uint32_t head_size, bool fp8) {
    uint32_t tiles = WW_ATTEND_STAGES * ww_tile_size(head_size, fp8);
    uint32_t result = WW_TILE_HEADS * (head_size + 8) * 4;
    return tiles > result ? tiles : result;
}

/* So that 32 bits number them. */
#define WW_MOST_TILES_IN_WAVE (1U << 30)

/* The part of a batch that one launch covers. An entry is a column of the page table, or of the
 * selection if there is one. */
typedef struct ww_wave {
    ww_kv_pages pages;
    ww_sequences sequences;
    ww_selection selection;
    const uint8_t *mask;
    uint32_t mask_width;
    uint32_t first_sequence;
    uint32_t sequence_count;
    uint32_t first_entry;
    uint32_t entry_count;
    char *bounce; /* [sequence_count][entry_count] pages, for those that are far; or NULL */
} ww_wave;

#define WW_FETCH_THREADS 256

typedef struct ww_fetch_job {
    ww_wave wave;
    ww_pe pe;
} ww_fetch_job;

/* Which partial results belong to a row, that is one KV head of one sequence. */
typedef struct ww_part_span {
    uint32_t first;
    uint32_t count;
} ww_part_span;

/* The rows' tiles are laid end to end and cut into equal shares, whatever their lengths. A block
 * takes a share for one tile of heads, and leaves a partial result for each row that it meets. */
typedef struct ww_attend_job {
    ww_wave wave;
    ww_queries queries;
    float scale;
    uint32_t group; /* query heads for each KV head */
    uint32_t shares;
    /* A row takes at least `least_pitch` tiles of the line, for what it costs to start, and a
     * multiple of `pitch_step`, so that equal rows begin where shares do. */
    uint32_t least_pitch;
    uint32_t pitch_step;
    float *outputs; /* [shares + rows][group][head_size] */
    float *lses;    /* [shares + rows][group] */
    ww_part_span *spans;
} ww_attend_job;

#define WW_MERGE_WARPS 8
#define WW_MERGE_ELEMENTS 128
#define WW_MERGE_IN_FLIGHT 8

/* `ways` warps take WW_MERGE_ELEMENTS of an output row between them. */
typedef struct ww_merge_job {
    ww_attention_parts parts;
    /* A part is `group` rows. Without spans that is all of them, and all parts count. */
    const ww_part_span *spans;
    uint32_t group;
    uint32_t ways;
    const float *carried; /* one more part, shaped like the output, or NULL */
    const float *carried_lse;
    void *output;
    ww_dtype dtype;
    float *lse;
} ww_merge_job;

#define WW_SCORE_WARPS 8
#define WW_SCORE_COLUMNS 8

typedef struct ww_score_job {
    ww_kv_pages pages;
    ww_sequences sequences;
    ww_queries queries;
    float *scores;
    bool per_head;
} ww_score_job;

#define WW_TOP_K_THREADS 1024
#define WW_TOP_K_BLOCKS 8
#define WW_TOP_K_HELD 16 /* scores in a thread's registers */

/* A cluster of `blocks` takes a row. */
typedef struct ww_top_k_job {
    ww_scores scores;
    uint32_t k;
    uint32_t blocks;
    int32_t *indices;
} ww_top_k_job;

#define WW_TOKENS_THREADS 128

/* An item is one head of one of the `touched` pages that a sequence's tokens may lie in. */
typedef struct ww_tokens_job {
    ww_kv_pages pages;
    ww_sequences sequences;
    ww_tokens tokens;
    ww_pe pe;
    uint64_t items;
    uint32_t touched;
    bool append;
} ww_tokens_job;

#endif
