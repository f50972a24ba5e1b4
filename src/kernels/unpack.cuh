/* Unpacks and checks chunks.
 *
 * Whatever a chunk holds, no access can stray: global memory is addressed by the task's sizes
 * alone, and a stream cannot be read past the shared array. */
#pragma once

#include "kernels/chunk.cuh"

#include <cuda_pipeline.h>

/* An entry is a code's length, with its symbol shifted to where the element wants it. */
struct code_table {
    uint16_t *entries;
    int long_bias;

    /* Short codes are nearly all that weights use. They take only as many entries as their own
     * bits call for, so that a warp's look-ups fall in different banks. */
    __device__ int index_of(int next_bits) const {
        return max(next_bits >> (longest_code - short_code), next_bits - long_bias);
    }
};

struct stream_reader {
    const uint32_t *next;
    uint32_t high;
    uint32_t low;
    uint32_t position; /* in `high`; only its low six bits mean anything */

    __device__ stream_reader(const stored_chunk &chunk, uint32_t start)
        : next(chunk.words + (start / 4) + 2), high(swap_bytes(next[-2])),
          low(swap_bytes(next[-1])), position(8 * (start % 4)) {
    }

    /* Three codes always fit one word. */
    template <int count> __device__ void read(uint32_t *entries, const code_table &table) {
        constexpr int now = count > 3 ? 3 : count;
        uint32_t window = __funnelshift_l(low, high, position);
        uint32_t before = position;
#pragma unroll
        for (int i = 0; i < now; i++) {
            entries[i] = table.entries[table.index_of((int)(window >> (32 - longest_code)))];
            window = __funnelshift_l(0, window, entries[i]);
            position += entries[i];
        }
        if ((position ^ before) & 32) {
            high = low;
            low = swap_bytes(*next++);
        }
        if constexpr (count > now) {
            read<count - now>(entries + now, table);
        }
    }

    __device__ uint32_t bytes_passed(const stored_chunk &chunk) const {
        return (4 * (uint32_t)(next - 2 - chunk.words)) + (((position % 32) + 7) / 8);
    }
};

template <typename Unit>
static __device__ Unit fetch_plane(const stored_chunk &chunk, uint32_t at, uint32_t group) {
    return at ? ((const Unit *)(chunk.bytes + at))[group] : Unit{};
}

/* The top 16 bits of two elements, from two entries and two bytes of plane 0. */
static __device__ uint32_t join_tops(const uint32_t *entries, uint32_t plane, int half) {
    uint32_t symbols = __byte_perm(entries[0], entries[1], 0x5410);
    uint32_t rest = __byte_perm(plane, 0, half ? 0x3322 : 0x1100);
    return (symbols & 0x7F807F80) | (rest & ~0x7F807F80);
}

static __device__ uint32_t join_bytes(const uint32_t *entries) {
    return __byte_perm(__byte_perm(entries[0], entries[1], 0x51),
                       __byte_perm(entries[2], entries[3], 0x51), 0x5410);
}

template <int width>
static __device__ uint4 join_group(const uint32_t *entries, const stored_chunk &chunk,
                                   const plane_places &planes, uint32_t group) {
    if constexpr (width == 1) {
        return {join_bytes(entries), join_bytes(entries + 4), join_bytes(entries + 8),
                join_bytes(entries + 12)};
    } else if constexpr (width == 2) {
        uint2 plane = fetch_plane<uint2>(chunk, planes.at[0], group);
        return {join_tops(entries, plane.x, 0), join_tops(entries + 2, plane.x, 1),
                join_tops(entries + 4, plane.y, 0), join_tops(entries + 6, plane.y, 1)};
    } else {
        uint32_t top = fetch_plane<uint32_t>(chunk, planes.at[0], group);
        uint32_t middle = fetch_plane<uint32_t>(chunk, planes.at[1], group);
        uint32_t bottom = fetch_plane<uint32_t>(chunk, planes.at[2], group);
        uint2 highs = {join_tops(entries, top, 0), join_tops(entries + 2, top, 1)};
        uint2 lows = {__byte_perm(bottom, middle, 0x5140), __byte_perm(bottom, middle, 0x7362)};
        return {__byte_perm(lows.x, highs.x, 0x5410), __byte_perm(lows.x, highs.x, 0x7632),
                __byte_perm(lows.y, highs.y, 0x5410), __byte_perm(lows.y, highs.y, 0x7632)};
    }
}

static __device__ void store_short_group(const ww_pack_task &task, uint4 group) {
#pragma unroll 1
    for (uint32_t at = task.plain_size / WW_PACK_GROUP * WW_PACK_GROUP; at < task.plain_size;
         at++) {
        ((uint8_t *)task.plain)[at] = group.x;
        group = {__funnelshift_r(group.x, group.y, 8), __funnelshift_r(group.y, group.z, 8),
                 __funnelshift_r(group.z, group.w, 8), group.w >> 8};
    }
}

template <int width>
static __device__ void decode_stream(stream_reader &reader, const ww_pack_task &task,
                                     const stored_chunk &chunk, const code_table &table,
                                     const plane_places &planes) {
    constexpr int elements = WW_PACK_GROUP / width;
    uint32_t entries[elements] = {};
    uint32_t group = threadIdx.x;
#pragma unroll 1
    for (; group < task.plain_size / WW_PACK_GROUP; group += streams) {
        reader.read<elements>(entries, table);
        __stcs((uint4 *)task.plain + group, join_group<width>(entries, chunk, planes, group));
    }
    if (group * WW_PACK_GROUP < task.plain_size) {
        /* Entries enter at the end and move down, which keeps them in registers. */
#pragma unroll 1
        for (uint32_t i = 0; i < elements; i++) {
#pragma unroll
            for (int j = 1; j < elements; j++) {
                entries[j - 1] = entries[j];
            }
            if (i * width < task.plain_size % WW_PACK_GROUP) {
                reader.read<1>(entries + elements - 1, table);
            }
        }
        store_short_group(task, join_group<width>(entries, chunk, planes, group));
    }
}

/* False, for the whole block, if the lengths are no code. */
static __device__ bool fill_table(code_table &table, const stored_chunk &chunk, uint32_t lowest,
                                  uint32_t span, uint32_t symbol_shift) {
    uint32_t lengths[2];
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t place = (half * streams) + threadIdx.x;
        uint32_t pair = chunk.bytes[WW_PACK_LENGTHS_AT + (place / 2)];
        lengths[half] = place < span ? (pair >> (4 * (place % 2))) & 15 : 0;
    }
    canonical_code code = assign_codes(lengths);
    if (code.end != (span > 1 ? code_space : 0)) {
        return false;
    }
    uint32_t short_end = span > 1 ? code.short_end : code_space;
    table.long_bias = (int)(short_end - (short_end >> (longest_code - short_code)));
    if (span == 1 && threadIdx.x < (1 << short_code)) {
        table.entries[threadIdx.x] = lowest << symbol_shift;
    }
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t length = lengths[half];
        uint32_t count = (length <= short_code ? 1 << short_code : code_space) >> length;
        uint32_t entry = ((lowest + (half * streams) + threadIdx.x) << symbol_shift) | length;
#pragma unroll 1
        for (uint32_t i = 0; length > 0 && i < count; i++) {
            table.entries[table.index_of((int)code.starts[half]) + i] = entry;
        }
    }
    __syncthreads();
    return true;
}

/* False, for some thread, if the chunk is malformed. */
static __device__ bool decode_chunk(const ww_pack_task &task, const stored_chunk &chunk) {
    __shared__ uint16_t entries[code_space];
    uint32_t lowest = chunk.bytes[0];
    uint32_t highest = chunk.bytes[1];
    uint32_t stored_planes = chunk.words[0] >> 16;
    if (task.stored_size < WW_PACK_LENGTHS_AT || lowest > highest ||
        stored_planes >> (task.width - 1) != 0) {
        return false;
    }
    uint32_t span = highest - lowest + 1;
    stream_places places = place_streams(chunk, span);
    plane_places planes = place_planes(places.planes, stored_planes, task);
    code_table table = {entries, 0};
    if (planes.end != task.stored_size ||
        !fill_table(table, chunk, lowest, span, task.width == 1 ? 8 : 7)) {
        return false;
    }
    stream_reader reader(chunk, places.mine);
    if (task.width == 2) {
        decode_stream<2>(reader, task, chunk, table, planes);
    } else if (task.width == 4) {
        decode_stream<4>(reader, task, chunk, table, planes);
    } else {
        decode_stream<1>(reader, task, chunk, table, planes);
    }
    return reader.bytes_passed(chunk) == places.mine + chunk.bytes[WW_PACK_SIZES_AT + threadIdx.x];
}

static __device__ void copy_out(const ww_pack_task &task, const stored_chunk &chunk) {
    uint32_t group = threadIdx.x;
    for (; group < task.plain_size / WW_PACK_GROUP; group += streams) {
        __stcs((uint4 *)task.plain + group, chunk.groups[group]);
    }
    if (group * WW_PACK_GROUP < task.plain_size) {
        store_short_group(task, chunk.groups[group]);
    }
}

extern "C" __global__ void __launch_bounds__(WW_PACK_STREAMS) ww_unpack(ww_pack_job job) {
    __shared__ stored_chunk chunk;
    ww_pack_task task = fetch_task(job);
    for (uint32_t group = threadIdx.x; group < task.stored_size / WW_PACK_GROUP; group += streams) {
        __pipeline_memcpy_async(&chunk.groups[group], (const uint4 *)task.stored + group,
                                sizeof(uint4));
    }
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();

    bool sound = true;
    if (task.stored_size >= task.plain_size) {
        copy_out(task, chunk);
    } else {
        sound = decode_chunk(task, chunk);
    }
    uint32_t column = sum_column(chunk, task.stored_size);
    sound = __syncthreads_and(sound);
    uint32_t crc = crc_of_columns(column);
    if (threadIdx.x == 0 && (crc != task.crc || !sound)) {
        job.tasks[blockIdx.x].fault = crc != task.crc ? WW_PACK_BAD_CRC : WW_PACK_MALFORMED;
    }
}
