/* What packing and unpacking share. A block has one chunk, as it is stored, in shared memory, and a
 * thread has one stream. */
#pragma once

#include "kernels/codec.h"
#include "kernels/crc32c.cuh"

constexpr uint32_t streams = WW_PACK_STREAMS;
constexpr uint32_t chunk_warps = streams / 32;
constexpr uint32_t longest_code = WW_PACK_LONGEST_CODE;
constexpr uint32_t code_space = 1 << longest_code;
/* Codes up to this long are looked up by as many bits. */
constexpr uint32_t short_code = 5;

/* Room for a thread to read on past the end of a damaged stream, by all its codes at their longest
 * and the words that it holds. */
constexpr uint32_t overrun = (WW_PACK_CHUNK / streams * longest_code / 8) + 16;

union stored_chunk {
    uint4 groups[(WW_PACK_CHUNK + overrun) / WW_PACK_GROUP];
    uint32_t words[(WW_PACK_CHUNK + overrun) / 4];
    uint8_t bytes[WW_PACK_CHUNK + overrun];
};

static __device__ uint32_t whole_groups(uint32_t bytes) {
    return (bytes + WW_PACK_GROUP - 1) / WW_PACK_GROUP * WW_PACK_GROUP;
}

static __device__ uint32_t swap_bytes(uint32_t word) {
    return __byte_perm(word, 0, 0x0123);
}

/* Tasks are in host memory, so one request fetches it for the whole block. */
static __device__ ww_pack_task fetch_task(const ww_pack_job &job) {
    __shared__ uint4 fetched[2];
    if (threadIdx.x < 2) {
        fetched[threadIdx.x] = __ldcv((const uint4 *)(job.tasks + blockIdx.x) + threadIdx.x);
    }
    __syncthreads();
    uint4 halves[2] = {fetched[0], fetched[1]};
    ww_pack_task task;
    memcpy(&task, halves, sizeof task);
    return task;
}

template <int width> static __device__ uint32_t inclusive_sum(uint32_t value) {
#pragma unroll
    for (int distance = 1; distance < width; distance *= 2) {
        uint32_t below = __shfl_up_sync(whole_warp, value, distance, width);
        value += threadIdx.x % width >= distance ? below : 0;
    }
    return value;
}

struct stream_places {
    uint32_t mine; /* the byte at which this thread's starts */
    uint32_t planes;
};

static __device__ stream_places place_streams(const stored_chunk &chunk, uint32_t symbol_span) {
    const uint32_t *sizes = chunk.words + (WW_PACK_SIZES_AT / 4);
    uint32_t first = WW_PACK_LENGTHS_AT + ((symbol_span + 1) / 2);
    uint32_t ends = inclusive_sum<32>(__vsadu4(sizes[threadIdx.x % 32], 0));
    uint32_t from_mine = __vsadu4(sizes[threadIdx.x / 4] >> (8 * (threadIdx.x % 4)), 0);
    return {first + __shfl_sync(whole_warp, ends, threadIdx.x / 4) - from_mine,
            whole_groups(first + __shfl_sync(whole_warp, ends, 31))};
}

struct plane_places {
    uint32_t at[3]; /* 0 for one that is not stored */
    uint32_t end;
};

static __device__ plane_places place_planes(uint32_t start, uint32_t stored,
                                            const ww_pack_task &task) {
    plane_places planes = {{}, start};
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
        if ((stored >> plane) & 1) {
            planes.at[plane] = planes.end;
            planes.end += whole_groups(task.plain_size >> (task.width / 2));
        }
    }
    return planes;
}

/* A thread stands for two symbols: the lowest plus its number, and 128 further. */
struct canonical_code {
    uint32_t starts[2]; /* each one's code, followed by zeros up to the longest length */
    uint32_t short_end; /* where the longer codes start */
    uint32_t end;       /* code_space, if the lengths make a complete code */
};

static __device__ canonical_code assign_codes(const uint32_t (&lengths)[2]) {
    __shared__ uint8_t counts[2 * chunk_warps][16];
    uint32_t lane = threadIdx.x % 32;
    uint32_t warp = threadIdx.x / 32;
    uint32_t length = lane % 16; /* that this lane counts */
    uint32_t ranks[2];
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t holders = whole_warp;
#pragma unroll
        for (int bit = 1; bit < 16; bit *= 2) {
            holders &= __ballot_sync(whole_warp, lengths[half] & bit) ^ (length & bit ? 0 : ~0U);
        }
        if (lane < 16) {
            counts[(half * chunk_warps) + warp][length] = __popc(holders);
        }
        ranks[half] = __popc(__shfl_sync(whole_warp, holders, lengths[half]) & ((1U << lane) - 1));
    }
    __syncthreads();
    uint32_t total = 0;
    uint32_t before[2] = {};
#pragma unroll
    for (uint32_t row = 0; row < 2 * chunk_warps; row++) {
        before[row / chunk_warps] = row % chunk_warps == warp ? total : before[row / chunk_warps];
        total += counts[row][length];
    }
    /* One code that is too long overfills the space. */
    uint32_t each = length == 0 ? 0 : length > longest_code ? 2 * code_space : code_space >> length;
    uint32_t end = inclusive_sum<16>(total * each);
    canonical_code code = {
        {}, __shfl_sync(whole_warp, end, short_code), __shfl_sync(whole_warp, end, 15)};
#pragma unroll
    for (int half = 0; half < 2; half++) {
        code.starts[half] =
            __shfl_sync(whole_warp, end - ((total - before[half]) * each), lengths[half]) +
            (ranks[half] * (code_space >> lengths[half]));
    }
    return code;
}

/* A thread's part of the CRC: the sum of every 128th word. The first row is padded in front. */
static __device__ uint32_t sum_column(const stored_chunk &chunk, uint32_t size) {
    uint32_t tables[row_tables];
    fetch_tables(tables);
    uint32_t padding = -(size / 4) % streams;
    uint32_t sum = threadIdx.x >= padding ? chunk.words[threadIdx.x - padding] : 0;
    sum ^= threadIdx.x == padding ? UINT32_MAX : 0;
#pragma unroll 4
    for (uint32_t row = streams - padding; row < size / 4; row += streams) {
        sum = add_word(tables, sum, chunk.words[row + threadIdx.x]);
    }
    return sum;
}

/* Only the first warp gets the result. */
static __device__ uint32_t crc_of_columns(uint32_t column) {
    __shared__ uint4 columns[32];
    ((uint32_t *)columns)[threadIdx.x] = column;
    __syncthreads();
    return threadIdx.x < 32 ? ~fold_row(columns[threadIdx.x]) : 0;
}
