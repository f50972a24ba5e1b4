/* Appends tokens to pages, or reads them back. Each tile of tokens passes through shared memory,
 * where it is summarised and converted, and from where a far page can be reached. */
#pragma once

#include "kernels/attention.h"
#include "kernels/elements.cuh"
#include "kernels/far.cuh"

#define WW_LARGEST_HEAD 256

/* Keys first, then values. Each holds `count` vectors with no gaps. */
struct token_tile {
    alignas(16) uint16_t plain[2][WW_TILE_TOKENS * WW_LARGEST_HEAD];
    alignas(16) uint8_t fp8[2][WW_TILE_TOKENS * WW_LARGEST_HEAD];
    alignas(16) float scales[2][WW_TILE_TOKENS];
};

struct token_run {
    uint32_t sequence;
    uint32_t head;
    ww_page page;
    uint64_t place; /* 0 for padding, and for what is bad */
    uint32_t row;   /* in the caller's vectors */
    uint32_t token; /* in the page */
    uint32_t count;
};

/* Between the caller's vectors and the tile. Without `valid`, a read gives zeros. */
WW_DEVICE void exchange_with_caller(token_tile &tile, const ww_tokens_job &job,
                                    const token_run &run, bool valid) {
    const uint32_t chunks = job.pages.head_size / 8;
    for (uint32_t i = threadIdx.x; i < 2 * run.count * chunks; i += blockDim.x) {
        uint32_t kind = i / (run.count * chunks);
        uint32_t chunk = i % (run.count * chunks);
        const ww_vectors &vectors = kind ? job.tokens.values : job.tokens.keys;
        uint64_t start = (run.sequence * vectors.sequence_stride) +
                         ((run.row + (chunk / chunks)) * vectors.token_stride) +
                         (run.head * vectors.head_stride);
        uint4 &theirs = ((uint4 *)((uint16_t *)vectors.memory + start))[chunk % chunks];
        uint4 &ours = ((uint4 *)tile.plain[kind])[chunk];
        if (job.append) {
            ours = theirs;
        } else {
            theirs = valid ? ours : uint4{};
        }
    }
}

WW_DEVICE void summarise(const token_tile &tile, const ww_tokens_job &job, const token_run &run) {
    const uint32_t head_size = job.pages.head_size;
    uint16_t *summary =
        job.pages.summaries + ((((uint64_t)run.page * job.pages.heads) + run.head) * 2 * head_size);
    for (uint32_t i = threadIdx.x; i < head_size; i += blockDim.x) {
        float top = run.token ? widen(summary[i], WW_DTYPE_BF16) : -INFINITY;
        float bottom = run.token ? widen(summary[head_size + i], WW_DTYPE_BF16) : INFINITY;
        for (uint32_t token = 0; token < run.count; token++) {
            float element = widen(tile.plain[0][(token * head_size) + i], job.tokens.dtype);
            top = fmaxf(top, element);
            bottom = fminf(bottom, element);
        }
        summary[i] = narrow(top, WW_DTYPE_BF16);
        summary[head_size + i] = narrow(bottom, WW_DTYPE_BF16);
    }
}

/* A warp takes a vector. What is not finite becomes NaN, and has no say in the scale. */
WW_DEVICE void quantise_tile(token_tile &tile, const ww_tokens_job &job, uint32_t count) {
    const uint32_t head_size = job.pages.head_size;
    for (uint32_t vector = threadIdx.x / 32; vector < 2 * count; vector += blockDim.x / 32) {
        const uint16_t *plain = tile.plain[vector % 2] + (vector / 2 * head_size);
        float largest = 0;
        for (uint32_t i = threadIdx.x % 32; i < head_size; i += 32) {
            float magnitude = fabsf(widen(plain[i], job.tokens.dtype));
            largest = magnitude < INFINITY ? fmaxf(largest, magnitude) : largest;
        }
        largest = largest_among<32>(largest);
        float scale = largest > 0 ? largest / 448 : 1;
        for (uint32_t i = threadIdx.x % 32; i < head_size; i += 32) {
            float element = widen(plain[i], job.tokens.dtype);
            tile.fp8[vector % 2][(vector / 2 * head_size) + i] = __nv_cvt_float_to_fp8(
                fabsf(element) < INFINITY ? element / scale : NAN, __NV_SATFINITE, __NV_E4M3);
        }
        if (threadIdx.x % 32 == 0) {
            /* 0 for zeros: attention's weights carry it, and a 1 would drown the others. */
            tile.scales[vector % 2][vector / 2] = largest > 0 ? scale : 0;
        }
    }
}

WW_DEVICE void dequantise_tile(token_tile &tile, const ww_tokens_job &job, uint32_t count) {
    const uint32_t head_size = job.pages.head_size;
    for (uint32_t i = threadIdx.x; i < 2 * count * head_size; i += blockDim.x) {
        uint32_t kind = i / (count * head_size);
        uint32_t at = i % (count * head_size);
        float element = widen((uint16_t)widen_fp8(tile.fp8[kind][at]).x, WW_DTYPE_F16);
        tile.plain[kind][at] =
            narrow(element * tile.scales[kind][at / head_size], job.tokens.dtype);
    }
}

template <typename Unit> WW_DEVICE void copy_units(void *to, const void *from, uint32_t size) {
    for (uint32_t i = threadIdx.x; i < size / sizeof(Unit); i += blockDim.x) {
        ((Unit *)to)[i] = ((const Unit *)from)[i];
    }
}

/* Between the tile and the page: keys, values, and for FP8 the scales of each. */
WW_DEVICE bool exchange_with_page(token_tile &tile, const ww_tokens_job &job,
                                  const token_run &run) {
    const ww_kv_pages &pages = job.pages;
    const bool fp8 = pages.dtype == WW_DTYPE_F8_E4M3;
    const uint32_t row_size = pages.head_size * (fp8 ? 1 : 2);
    bool moved = true;
#pragma unroll 1
    for (uint32_t piece = 0; moved && piece < (fp8 ? 4 : 2); piece++) {
        uint32_t kind = piece % 2;
        uint32_t unit = piece < 2 ? row_size : sizeof(float);
        void *vectors = fp8 ? (void *)tile.fp8[kind] : tile.plain[kind];
        void *ours = piece < 2 ? vectors : tile.scales[kind];
        uint64_t offset = ((uint64_t)run.head * pages.slice_size) +
                          (piece / 2 * 2 * pages.page_tokens * row_size) +
                          (((kind * pages.page_tokens) + run.token) * unit);
        void *theirs = (void *)(run.place + offset);
        if (run.place & WW_PLACE_FAR) {
            moved = move_far(job.pe, job.append, ww_kv_far_address(&pages, run.place, offset), ours,
                             run.count * unit);
        } else if (piece < 2) {
            copy_units<uint4>(job.append ? theirs : ours, job.append ? ours : theirs,
                              run.count * unit);
        } else {
            copy_units<float>(job.append ? theirs : ours, job.append ? ours : theirs,
                              run.count * unit);
        }
    }
    if (!moved) {
        ww_kv_report(pages, WW_KV_FAILED_IO, run.sequence, run.page);
    }
    return moved;
}

WW_DEVICE void move_tile(token_tile &tile, const ww_tokens_job &job, const token_run &run) {
    const bool fp8 = job.pages.dtype == WW_DTYPE_F8_E4M3;
    if (job.append && run.place) {
        exchange_with_caller(tile, job, run, true);
        __syncthreads();
        if (job.pages.summaries) {
            summarise(tile, job, run);
        }
        if (fp8) {
            quantise_tile(tile, job, run.count);
        }
    }
    __syncthreads();
    bool valid = run.place && exchange_with_page(tile, job, run);
    __syncthreads();
    if (!job.append) {
        if (fp8 && valid) {
            dequantise_tile(tile, job, run.count);
        }
        __syncthreads();
        exchange_with_caller(tile, job, run, valid);
        __syncthreads();
    }
}

WW_DEVICE void move_item(token_tile &tile, const ww_tokens_job &job, uint64_t item) {
    const ww_kv_pages &pages = job.pages;
    const auto page_tokens = (int64_t)pages.page_tokens;
    token_run run = {(uint32_t)(item / pages.heads / job.touched), (uint32_t)(item % pages.heads)};
    int32_t length = job.sequences.lengths[run.sequence];
    if (!ww_kv_length_is_valid(&pages, &job.sequences, length)) {
        ww_kv_report(pages, WW_KV_BAD_LENGTH, run.sequence, length);
        length = 0;
    }
    /* Columns count back from the last, and padding lies before column 0. */
    int64_t first = (int64_t)length - job.tokens.count;
    int64_t column = ((length + page_tokens - 1) / page_tokens) - 1 -
                     (int64_t)(item / pages.heads % job.touched);
    int64_t begin = max(first, column * page_tokens);
    int64_t end = min((int64_t)length, (column + 1) * page_tokens);
    if (column >= 0 && begin < end) {
        run.page = job.sequences.pages[((int64_t)run.sequence * job.sequences.width) + column];
        run.place = ww_kv_place(&pages, run.page);
        if (!run.place) {
            ww_kv_report(pages, WW_KV_BAD_PAGE, run.sequence, run.page);
        }
    }
    for (int64_t at = begin; at < end; at += WW_TILE_TOKENS) {
        run.row = (uint32_t)(at - first);
        run.token = (uint32_t)(at - (column * page_tokens));
        run.count = (uint32_t)min(end - at, (int64_t)WW_TILE_TOKENS);
        move_tile(tile, job, run);
    }
}

extern "C" __global__ void __launch_bounds__(WW_TOKENS_THREADS)
    ww_kv_tokens(const __grid_constant__ ww_tokens_job job) {
    __shared__ token_tile tile;
    /* Attention would take the multiprocessors that a peer needs to answer. */
    if (!job.pages.peer) {
        admit_next_kernel();
    }
#pragma unroll 1
    for (uint64_t item = blockIdx.x; item < job.items; item += gridDim.x) {
        move_item(tile, job, item);
    }
}
