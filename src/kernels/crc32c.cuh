/* CRC-32C at the speed of GPU memory.
 *
 * A warp reads rows of 512 bytes and keeps a sum for each of a row's 128 words. A further row
 * multiplies every sum by one constant. That is linear, so it is seven look-ups of five bits each,
 * in tables that the warp holds in registers and reads by shuffling. */
#pragma once

#include "kernels/kernels.h"
#include "kernels/polynomial.h"

constexpr unsigned whole_warp = 0xFFFFFFFF;
constexpr int row_tables = 7;

struct crc_constants {
    uint32_t next_row[row_tables][32] = {};
    uint32_t to_row_end[32] = {}; /* from each lane's last word */

    constexpr crc_constants() {
        uint32_t row_factor = ww_factor_of(512);
        for (uint32_t lane = 0; lane < 32; lane++) {
            for (int table = 0; table < row_tables; table++) {
                next_row[table][lane] = ww_times(lane << (5 * table), row_factor);
            }
            to_row_end[lane] = ww_factor_of(512 - (16 * lane) - 12);
        }
    }
};

static __device__ constexpr crc_constants constants;

static __device__ uint32_t add_word(const uint32_t (&tables)[row_tables], uint32_t sum,
                                    uint32_t word) {
#pragma unroll
    for (int table = 0; table < row_tables; table++) {
        /* A shuffle takes its lane modulo 32. */
        word ^= __shfl_sync(whole_warp, tables[table], (int)(sum >> (5 * table)));
    }
    return word;
}

static __device__ uint4 add_row(const uint32_t (&tables)[row_tables], uint4 sums, uint4 row) {
    return {add_word(tables, sums.x, row.x), add_word(tables, sums.y, row.y),
            add_word(tables, sums.z, row.z), add_word(tables, sums.w, row.w)};
}

static __device__ void fetch_tables(uint32_t (&tables)[row_tables]) {
#pragma unroll
    for (int table = 0; table < row_tables; table++) {
        tables[table] = constants.next_row[table][threadIdx.x % 32];
    }
}

/* The register, from a warp's 128 sums. */
static __device__ uint32_t fold_row(uint4 sums) {
    uint32_t state =
        ww_times_x(ww_times_x(ww_times_x(sums.x, 32) ^ sums.y, 32) ^ sums.z, 32) ^ sums.w;
    state = ww_times(state, constants.to_row_end[threadIdx.x % 32]);
    for (int distance = 16; distance > 0; distance /= 2) {
        state ^= __shfl_xor_sync(whole_warp, state, distance);
    }
    return state;
}

static __device__ uint32_t add_vectors(uint32_t state, const uint4 *vectors, uint32_t count) {
    constexpr uint32_t in_flight = 4;
    uint32_t lane = threadIdx.x % 32;
    uint32_t tables[row_tables];
    fetch_tables(tables);
    /* The first row is padded in front, where zeros change nothing. */
    uint32_t padding = -count % 32;
    uint4 sums = lane >= padding ? vectors[lane - padding] : uint4{};
    sums.x ^= lane == padding ? state : 0;
    uint32_t row = 32 - padding;
    for (; row + (32 * in_flight) <= count; row += 32 * in_flight) {
        uint4 rows[in_flight];
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            rows[i] = __ldcs(vectors + row + (32 * i) + lane);
        }
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            sums = add_row(tables, sums, rows[i]);
        }
    }
    for (; row < count; row += 32) {
        sums = add_row(tables, sums, vectors[row + lane]);
    }
    return fold_row(sums);
}

static __device__ uint32_t add_bytes(uint32_t state, const uint8_t *bytes, uint32_t count) {
    for (uint32_t i = 0; i < count; i++) {
        state = ww_times_x(state ^ bytes[i], 8);
    }
    return state;
}

extern "C" __global__ void __launch_bounds__(WW_CRC_THREADS) ww_crc32c(ww_crc_job job) {
    uint32_t index = (blockIdx.x * WW_CRC_TILES_PER_BLOCK) + (threadIdx.x / 32);
    if (index >= job.count) {
        return;
    }
    uint4 fetched = __ldcv((const uint4 *)(job.tiles + index));
    ww_crc_tile tile;
    memcpy(&tile, &fetched, sizeof tile);

    const uint8_t *bytes = (const uint8_t *)tile.start;
    uint32_t head = min(tile.size, (uint32_t)(-tile.start % 16));
    uint32_t vectors = (tile.size - head) / 16;
    uint32_t tail = head + (16 * vectors);
    uint32_t state = add_bytes(tile.state, bytes, head);
    if (vectors > 0) {
        state = add_vectors(state, (const uint4 *)(bytes + head), vectors);
    }
    state = add_bytes(state, bytes + tail, tile.size - tail);
    /* Every lane has read the tile by now. */
    __syncwarp();
    if (threadIdx.x % 32 == 0) {
        job.tiles[index].state = state;
    }
}
