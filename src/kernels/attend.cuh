/* Decode attention over pages. ww_attend_job says how the work is split.
 *
 * A block's warps take a stretch's tiles in turn, each through a ring of its own in shared memory,
 * so that they meet only at the stretch's end. */
#pragma once

#include "kernels/attend_tile.cuh"
#include "kernels/wave.cuh"

/* Tiles of one row, within one share. */
struct stretch {
    wave_row row;
    uint32_t first_tile;
    uint32_t end_tile;
    uint32_t part;
};

struct found_tile {
    const char *slice;
    uint32_t live_and_tile; /* the tile's number in its page is in the upper half */
    bool bad;
};

/* At least one, so that every row has a result. */
WW_DEVICE uint32_t tiles_of(const ww_wave &wave, uint32_t length) {
    uint32_t per_page = wave.pages.page_tokens / WW_TILE_TOKENS;
    int32_t left = (int32_t)((length + WW_TILE_TOKENS - 1) / WW_TILE_TOKENS) -
                   (int32_t)(wave.first_entry * per_page);
    uint32_t most = wave.entry_count * per_page;
    return wave.selection.columns ? most : min(most, (uint32_t)max(left, 1));
}

WW_DEVICE found_tile find_tile(const ww_wave &wave, const wave_row &row, uint32_t index) {
    uint32_t per_page = wave.pages.page_tokens / WW_TILE_TOKENS;
    uint32_t entry = index / per_page;
    uint32_t column = column_of(wave, row, entry);
    uint32_t live = live_tokens(wave, row, column, index % per_page);
    if (!live) {
        return {};
    }
    ww_page page = page_of(wave, row, column);
    uint64_t place = ww_kv_place(&wave.pages, page);
    bool far = place & WW_PLACE_FAR;
    if (!place || (far && !wave.bounce)) {
        report(wave, row, far ? WW_KV_MOVED_AWAY : WW_KV_BAD_PAGE, page);
        return {nullptr, 0, true};
    }
    const char *start = far ? bounced_page(wave, row, entry) : (const char *)place;
    return {start + ((uint64_t)row.head * wave.pages.slice_size), live | (index % per_page) << 16,
            false};
}

/* Leaves the warp's result in its ring. */
template <int head_size, ww_dtype dtype>
WW_DEVICE void attend_in_warp(char *ring, const ww_attend_job &job, const stretch &work,
                              const uint16_t *queries, uint32_t heads) {
    warp_softmax<head_size, dtype> softmax;
    constexpr uint32_t ahead = WW_ATTEND_STAGES - 1;
    const uint32_t tile_size = ww_tile_size(head_size, softmax.fp8);
    const uint32_t warps = blockDim.x / 32;
    const uint32_t first = work.first_tile + (threadIdx.x / 32);
    const uint32_t count = (work.end_tile + warps - 1 - first) / warps;
    const uint64_t policy = streaming_policy();
    softmax.start(queries, heads, job.queries.dtype, job.scale);
    bool spoilt = work.row.length == 0;
    found_tile found = {};
    uint32_t live[WW_ATTEND_STAGES] = {};
    for (uint32_t step = 0, stage = 0; step < count + ahead; step++) {
        /* Each lane looks up one of the next 32 tiles. */
        if (step % 32 == 0) {
            uint32_t mine = step + (threadIdx.x % 32);
            found =
                mine < count ? find_tile(job.wave, work.row, first + (mine * warps)) : found_tile{};
            spoilt |= __any_sync(WW_ALL_LANES, found.bad);
        }
#pragma unroll
        for (uint32_t i = 0; i < ahead; i++) {
            live[i] = live[i + 1];
        }
        live[ahead] = __shfl_sync(WW_ALL_LANES, found.live_and_tile, (int)step % 32);
        const auto *slice =
            (const char *)__shfl_sync(WW_ALL_LANES, (uintptr_t)found.slice, (int)step % 32);
        if (live[ahead]) {
            softmax.start_tile((uint32_t)__cvta_generic_to_shared(ring) + (stage * tile_size),
                               slice, job.wave.pages.page_tokens, live[ahead] >> 16, live[ahead],
                               policy);
        }
        commit_copies();
        stage = stage == ahead ? 0 : stage + 1;
        await_copies<ahead>();
        /* Lanes read what others copied, and the next step overwrites what others read. */
        __syncwarp();
        if (live[0]) {
            softmax.add_tile(ring + (stage * tile_size), live[0]);
        }
        __syncwarp();
    }
    /* Any sooner, and the merge would crowd onto the few multiprocessors that have no share. */
    admit_next_kernel();
    softmax.finish((float *)ring, heads, spoilt);
}

/* Merges the warps' results into one part. */
template <int head_size>
WW_DEVICE void merge_warps(float *outputs, float *lses, const float *results, uint32_t warp_pitch,
                           uint32_t heads) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < heads * head_size / 4; i += blockDim.x) {
        const float *row = results + (i / (head_size / 4) * (head_size + 8));
        float logs[WW_ATTEND_WARPS];
        float top = -FLT_MAX;
#pragma unroll
        for (uint32_t warp = 0; warp < WW_ATTEND_WARPS; warp++) {
            logs[warp] = warp < blockDim.x / 32 ? row[(warp * warp_pitch) + head_size] : -INFINITY;
            top = fmaxf(top, logs[warp]);
        }
        float sum = 0;
        float4 merged = {};
#pragma unroll
        for (uint32_t warp = 0; warp < WW_ATTEND_WARPS; warp++) {
            float weight = power_of_two(logs[warp] - top);
            float4 one = warp < blockDim.x / 32
                             ? ((const float4 *)(row + (warp * warp_pitch)))[i % (head_size / 4)]
                             : float4{};
            merged = {merged.x + (weight * one.x), merged.y + (weight * one.y),
                      merged.z + (weight * one.z), merged.w + (weight * one.w)};
            sum += weight;
        }
        float factor = sum == 0 ? 0 : __fdividef(1, sum);
        ((float4 *)outputs)[i] = {merged.x * factor, merged.y * factor, merged.z * factor,
                                  merged.w * factor};
        if (i % (head_size / 4) == 0) {
            lses[i / (head_size / 4)] = (top + __log2f(sum)) * (float)M_LN2;
        }
    }
}

template <int head_size, ww_dtype dtype>
WW_DEVICE void attend_in_block(const ww_attend_job &job, const stretch &work, uint32_t first_head) {
    const uint32_t group = job.group;
    extern __shared__ __align__(128) char rings[];
    const uint32_t warp_size = ww_attend_warp_size(head_size, dtype == WW_DTYPE_F8_E4M3);
    uint32_t heads = min(group - first_head, WW_TILE_HEADS);
    uint64_t query = ((job.wave.first_sequence + work.row.sequence) * job.queries.heads) +
                     (work.row.head * group) + first_head;
    attend_in_warp<head_size, dtype>(rings + (threadIdx.x / 32 * warp_size), job, work,
                                     (const uint16_t *)job.queries.memory + (query * head_size),
                                     heads);
    __syncthreads();
    uint64_t row = ((uint64_t)work.part * group) + first_head;
    merge_warps<head_size>(job.outputs + (row * head_size), job.lses + row, (const float *)rings,
                           warp_size / 4, heads);
    __syncthreads();
}

/* A place on the line of all tiles. */
struct cursor {
    uint32_t start; /* of the row */
    wave_row row;
};

WW_DEVICE uint32_t pitch_of(const ww_attend_job &job, uint32_t length) {
    uint32_t pitch = max(tiles_of(job.wave, length), job.least_pitch);
    return (pitch + job.pitch_step - 1) / job.pitch_step * job.pitch_step;
}

/* Each lane looks at one of 32 sequences. */
struct lane_sequence {
    uint32_t length;
    uint32_t pitch; /* 0 past the last */
};

WW_DEVICE lane_sequence look_at(const ww_attend_job &job, uint32_t first) {
    uint32_t sequence = first + (threadIdx.x % 32);
    if (sequence >= job.wave.sequence_count) {
        return {};
    }
    uint32_t length = length_of(job.wave, sequence);
    return {length, pitch_of(job, length)};
}

WW_DEVICE uint32_t share_size(const ww_attend_job &job, lane_sequence among_first) {
    uint32_t total = among_first.pitch;
#pragma unroll 1
    for (uint32_t first = 32; first < job.wave.sequence_count; first += 32) {
        total += look_at(job, first).pitch;
    }
    total = __reduce_add_sync(WW_ALL_LANES, total) * job.wave.pages.heads;
    return max((total + job.shares - 1) / job.shares, blockDim.x / 32);
}

/* The row that holds `place`; past the last sequence if none does. */
WW_DEVICE cursor find_row(const ww_attend_job &job, lane_sequence mine, uint32_t place) {
    const uint32_t heads = job.wave.pages.heads;
    uint32_t passed = 0;
#pragma unroll 1
    for (uint32_t first = 0; first < job.wave.sequence_count; first += 32) {
        mine = first ? look_at(job, first) : mine;
        uint32_t end = passed + (running_sum(mine.pitch) * heads);
        int lane = __ffs((int)__ballot_sync(WW_ALL_LANES, end > place)) - 1;
        if (lane >= 0) {
            uint32_t pitch = __shfl_sync(WW_ALL_LANES, mine.pitch, lane);
            uint32_t start = __shfl_sync(WW_ALL_LANES, end, lane) - (pitch * heads);
            uint32_t head = (place - start) / pitch;
            return {start + (head * pitch),
                    {first + lane, head, __shfl_sync(WW_ALL_LANES, mine.length, lane)}};
        }
        passed = __shfl_sync(WW_ALL_LANES, end, 31);
    }
    return {passed, {job.wave.sequence_count, 0, 0}};
}

WW_DEVICE cursor next_row(const ww_attend_job &job, const cursor &at) {
    cursor next = {at.start + pitch_of(job, at.row.length),
                   {at.row.sequence, at.row.head + 1, at.row.length}};
    if (next.row.head == job.wave.pages.heads) {
        uint32_t sequence = at.row.sequence + 1;
        next.row = {sequence, 0,
                    sequence < job.wave.sequence_count ? length_of(job.wave, sequence) : 0};
    }
    return next;
}

/* The kernel before may still be writing the tables, so what this finds is only a hint. */
template <int head_size, ww_dtype dtype>
WW_DEVICE void prefetch_share(const ww_attend_job &job, uint32_t share) {
    constexpr uint32_t keys_size = warp_softmax<head_size, dtype>::values_at;
    constexpr uint32_t tiles = WW_ATTEND_HEAD_START / (2 * keys_size);
    const ww_wave &wave = job.wave;
    if (!WW_IS_SM90_UP || threadIdx.x / 32 * 32 >= tiles) {
        return;
    }
    const lane_sequence among_first = look_at(job, 0);
    const uint32_t begin = share * share_size(job, among_first);
    const cursor at = find_row(job, among_first, begin);
    const uint32_t tile = begin - at.start + threadIdx.x;
    if (threadIdx.x >= tiles || at.row.sequence >= wave.sequence_count ||
        tile >= tiles_of(wave, at.row.length)) {
        return;
    }
    const uint32_t per_page = wave.pages.page_tokens / WW_TILE_TOKENS;
    const uint32_t column = column_of(wave, at.row, tile / per_page);
    const uint64_t place =
        column < wave.sequences.width ? ww_kv_place(&wave.pages, page_of(wave, at.row, column)) : 0;
    if (place - wave.pages.gpu_start < wave.pages.gpu_size) {
        const char *keys = (const char *)place + ((uint64_t)at.row.head * wave.pages.slice_size) +
                           (tile % per_page * keys_size);
        prefetch_to_l2(keys, keys_size);
        prefetch_to_l2(keys + (per_page * keys_size), keys_size);
    }
}

template <int head_size, ww_dtype dtype> WW_DEVICE void attend(const ww_attend_job &job) {
    const ww_wave &wave = job.wave;
    const uint32_t head_tiles = (job.group + WW_TILE_HEADS - 1) / WW_TILE_HEADS;
    const uint32_t share = blockIdx.x / head_tiles;
    prefetch_share<head_size, dtype>(job, share);
    await_previous_kernel();
    const lane_sequence among_first = look_at(job, 0);
    const uint32_t size = share_size(job, among_first);
    const uint32_t begin = share * size;
    for (cursor at = find_row(job, among_first, begin);
         at.row.sequence < wave.sequence_count && at.start < begin + size; at = next_row(job, at)) {
        uint32_t tiles = tiles_of(wave, at.row.length);
        uint32_t index = (at.row.sequence * wave.pages.heads) + at.row.head;
        /* Shares and rows only rise, so their sum numbers the parts. */
        stretch work = {at.row, max(begin, at.start) - at.start,
                        min(begin + size - at.start, tiles), share + index};
        if (work.first_tile < work.end_tile) {
            attend_in_block<head_size, dtype>(job, work, blockIdx.x % head_tiles * WW_TILE_HEADS);
        }
        if (at.start >= begin && threadIdx.x == 0) {
            job.spans[index] = {work.part, ((at.start - begin + tiles - 1) / size) + 1};
            if (at.row.length == 0) {
                report(wave, at.row, WW_KV_BAD_LENGTH,
                       wave.sequences.lengths[wave.first_sequence + at.row.sequence]);
            }
        }
    }
}
