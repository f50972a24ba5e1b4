/* Packs chunks, in three passes over each: count its symbols, measure its streams, and write them.
 * The later two are served by the cache. */
#pragma once

#include "kernels/code_lengths.cuh"

/* As many as shared memory has room for. */
constexpr int blocks_per_multiprocessor = 6;

union pack_memory {
    merge_lists lists;
    stored_chunk chunk;
};

/* For a group that is short or not aligned. Zeros fill it. */
static __device__ __noinline__ uint4 gather_group(const uint8_t *bytes, uint32_t size) {
    uint4 group = {};
#pragma unroll 1
    for (uint32_t at = min(size, WW_PACK_GROUP); at-- > 0;) {
        group = {(group.x << 8) | bytes[at], __funnelshift_l(group.x, group.y, 8),
                 __funnelshift_l(group.y, group.z, 8), __funnelshift_l(group.z, group.w, 8)};
    }
    return group;
}

static __device__ uint4 load_group(const ww_pack_task &task, uint32_t group) {
    uint32_t at = group * WW_PACK_GROUP;
    return at + WW_PACK_GROUP <= task.plain_size && task.plain % WW_PACK_GROUP == 0
               ? __ldg((const uint4 *)task.plain + group)
               : gather_group((uint8_t *)task.plain + at, task.plain_size - at);
}

/* Calls `on_group` for each group of this thread's stream, and `on_symbol` for each symbol. The
 * latter is told to pause at least after every third. */
template <int width, typename OnGroup, typename OnSymbol>
static __device__ void walk_stream(const ww_pack_task &task, OnGroup on_group, OnSymbol on_symbol) {
    constexpr int elements = WW_PACK_GROUP / width;
    constexpr int shift = width == 1 ? 0 : (8 * width) - 9;
    constexpr uint32_t in_flight = width == 1 ? 2 : 4;
    uint32_t whole = task.plain % WW_PACK_GROUP == 0 ? task.plain_size / WW_PACK_GROUP : 0;
    uint32_t group = threadIdx.x;
#pragma unroll 1
    for (; group + ((in_flight - 1) * streams) < whole; group += in_flight * streams) {
        uint4 loaded[in_flight];
#pragma unroll
        for (uint32_t turn = 0; turn < in_flight; turn++) {
            loaded[turn] = __ldg((const uint4 *)task.plain + group + (turn * streams));
        }
#pragma unroll
        for (uint32_t turn = 0; turn < in_flight; turn++) {
            on_group(group + (turn * streams), loaded[turn]);
            uint32_t words[] = {loaded[turn].x, loaded[turn].y, loaded[turn].z, loaded[turn].w};
#pragma unroll
            for (int i = 0; i < elements; i++) {
                on_symbol((words[i * width / 4] >> ((8 * (i * width % 4)) + shift)) & 255,
                          ((turn * elements) + i) % 3 == 2 ||
                              (turn + 1 == in_flight && i + 1 == elements));
            }
        }
    }
#pragma unroll 1
    for (; group * WW_PACK_GROUP < task.plain_size; group += streams) {
        on_group(group, load_group(task, group));
        uint32_t end = min((group + 1) * WW_PACK_GROUP, task.plain_size);
#pragma unroll 1
        for (uint32_t at = group * WW_PACK_GROUP; at < end; at += width) {
            const uint8_t *top = (const uint8_t *)task.plain + at + width - 1;
            on_symbol(width == 1 ? *top : ((*top << 1) | (top[-1] >> 7)) & 255, true);
        }
    }
}

/* Plane 0 of four elements, from their top 16 bits. */
static __device__ uint32_t split_tops(uint32_t first, uint32_t second) {
    return (__byte_perm(first, second, 0x7531) & 0x80808080) |
           (__byte_perm(first, second, 0x6420) & 0x7F7F7F7F);
}

template <int width>
static __device__ void store_planes(stored_chunk &chunk, const uint32_t (&planes)[3],
                                    uint32_t group, uint4 plain) {
    if (width == 2 && planes[0]) {
        ((uint2 *)(chunk.bytes + planes[0]))[group] = {split_tops(plain.x, plain.y),
                                                       split_tops(plain.z, plain.w)};
    } else if (width == 4) {
        uint2 lows = {__byte_perm(plain.x, plain.y, 0x5410), __byte_perm(plain.z, plain.w, 0x5410)};
        uint32_t words[] = {split_tops(__byte_perm(plain.x, plain.y, 0x7632),
                                       __byte_perm(plain.z, plain.w, 0x7632)),
                            __byte_perm(lows.x, lows.y, 0x7531),
                            __byte_perm(lows.x, lows.y, 0x6420)};
#pragma unroll
        for (int plane = 0; plane < 3; plane++) {
            if (planes[plane]) {
                chunk.words[(planes[plane] / 4) + group] = words[plane];
            }
        }
    }
}

/* `codes` has a code above its length for each symbol. Neighbouring streams share a word, so the
 * chunk starts as zeros and words are merged in. */
template <int width>
static __device__ void write_stream(stored_chunk &chunk, const ww_pack_task &task,
                                    const uint32_t *codes, uint32_t start,
                                    const uint32_t (&planes)[3]) {
    uint32_t *next = chunk.words + (start / 4);
    uint32_t high = 0;
    uint32_t low = 0;
    uint32_t held = 8 * (start % 4); /* only its low six bits mean anything */
    walk_stream<width>(
        task,
        [&](uint32_t group, uint4 plain) { store_planes<width>(chunk, planes, group, plain); },
        [&](uint32_t symbol, bool pause) {
            uint32_t code = codes[symbol];
            high = __funnelshift_l(low, high, code);
            low = __funnelshift_l(code, low, code);
            held += code;
            if (pause && (held & 32)) {
                held -= 32;
                atomicOr(next++, swap_bytes(__funnelshift_r(low, high, held)));
            }
        });
    if (held % 32 > 0) {
        atomicOr(next, swap_bytes(__funnelshift_r(0, low, held)));
    }
}

struct census {
    uint32_t lowest;
    uint32_t span;
    uint32_t planes; /* a bit for each that is not all zeros */
};

template <int width>
static __device__ census count_symbols(uint32_t *counts, const ww_pack_task &task) {
    counts[threadIdx.x] = counts[streams + threadIdx.x] = 0;
    __syncthreads();
    uint32_t seen = 0;
    walk_stream<width>(
        task, [&](uint32_t, uint4 plain) { seen |= plain.x | plain.y | plain.z | plain.w; },
        [&](uint32_t symbol, bool) { atomicAdd(counts + symbol, 1); });
    constexpr uint32_t masks[] = {width == 4 ? 0x807F0000 : 0x807F807F, 0xFF00, 0xFF};
    census found = {};
    __syncthreads();
#pragma unroll
    for (int plane = 0; plane < width - 1; plane++) {
        found.planes |= __syncthreads_or((seen & masks[plane]) != 0) ? 1 << plane : 0;
    }
    found.lowest = 255;
    uint32_t highest = 0;
#pragma unroll
    for (uint32_t first = 0; first < 256; first += 32) {
        uint32_t present = __ballot_sync(whole_warp, counts[first + (threadIdx.x % 32)] > 0);
        found.lowest = present ? min(found.lowest, first + __ffs((int)present) - 1) : found.lowest;
        highest = present ? first + 31 - __clz((int)present) : highest;
    }
    found.span = highest - found.lowest + 1;
    return found;
}

/* Turns the counts into codes, and starts the chunk with them. */
static __device__ void write_code(pack_memory &memory, uint32_t *symbols, census found) {
    uint32_t lengths[2] = {};
    if (found.span > 1) {
        choose_lengths(lengths, memory.lists, symbols + found.lowest, found.span);
    }
    for (uint32_t group = threadIdx.x; group < WW_PACK_CHUNK / WW_PACK_GROUP; group += streams) {
        memory.chunk.groups[group] = {};
    }
    canonical_code code = assign_codes(lengths);
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t place = (half * streams) + threadIdx.x;
        uint32_t pair = lengths[half] | (__shfl_down_sync(whole_warp, lengths[half], 1) << 4);
        if (place < found.span) {
            symbols[found.lowest + place] =
                (code.starts[half] << (32 - longest_code)) | lengths[half];
        }
        if (place < found.span && place % 2 == 0) {
            memory.chunk.bytes[WW_PACK_LENGTHS_AT + (place / 2)] = pair;
        }
    }
    if (threadIdx.x == 0) {
        memory.chunk.words[0] =
            found.lowest | ((found.lowest + found.span - 1) << 8) | (found.planes << 16);
    }
    __syncthreads();
}

/* Returns the stored size, or 0 if the chunk is better stored plain. */
template <int width>
static __device__ uint32_t encode_chunk(pack_memory &memory, uint32_t *symbols,
                                        const ww_pack_task &task) {
    census found = count_symbols<width>(symbols, task);
    write_code(memory, symbols, found);
    uint32_t bits = 0;
    walk_stream<width>(
        task, [](uint32_t, uint4) {}, [&](uint32_t symbol, bool) { bits += symbols[symbol]; });
    uint32_t stream_size = ((bits & 0xFFFF) + 7) / 8;
    memory.chunk.bytes[WW_PACK_SIZES_AT + threadIdx.x] = stream_size;
    if (__syncthreads_or(stream_size > WW_PACK_LONGEST_STREAM)) {
        return 0;
    }
    stream_places places = place_streams(memory.chunk, found.span);
    plane_places planes = place_planes(places.planes, found.planes, task);
    if (planes.end >= task.plain_size) {
        return 0;
    }
    write_stream<width>(memory.chunk, task, symbols, places.mine, planes.at);
    return planes.end;
}

extern "C" __global__ void __launch_bounds__(WW_PACK_STREAMS, blocks_per_multiprocessor)
    ww_pack(ww_pack_job job) {
    __shared__ pack_memory memory;
    __shared__ uint32_t symbols[256]; /* the count of each, and then its code */
    ww_pack_task task = fetch_task(job);
    uint32_t size = task.width == 2   ? encode_chunk<2>(memory, symbols, task)
                    : task.width == 4 ? encode_chunk<4>(memory, symbols, task)
                                      : encode_chunk<1>(memory, symbols, task);
    __syncthreads();
    if (size == 0) {
        size = whole_groups(task.plain_size);
        for (uint32_t group = threadIdx.x; group < size / WW_PACK_GROUP; group += streams) {
            memory.chunk.groups[group] = load_group(task, group);
        }
        __syncthreads();
    }
    for (uint32_t group = threadIdx.x; group < size / WW_PACK_GROUP; group += streams) {
        __stcs((uint4 *)task.stored + group, memory.chunk.groups[group]);
    }
    uint32_t crc = crc_of_columns(sum_column(memory.chunk, size));
    if (threadIdx.x == 0) {
        job.tasks[blockIdx.x].stored_size = size;
        job.tasks[blockIdx.x].crc = crc;
    }
}
