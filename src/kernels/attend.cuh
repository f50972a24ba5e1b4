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
    softmax.finish((float *)ring, heads, spoilt);
}

/* Merges the warps' results into one part. */
template <int head_size>
WW_DEVICE void merge_warps(float *outputs, float *lses, const float *results, uint32_t warp_pitch,
                           uint32_t heads) {
    const uint32_t warps = blockDim.x / 32;
    for (uint32_t i = threadIdx.x; i < heads * head_size / 4; i += blockDim.x) {
        const float *row = results + (i / (head_size / 4) * (head_size + 8));
        float top = -FLT_MAX;
        for (uint32_t warp = 0; warp < warps; warp++) {
            top = fmaxf(top, row[(warp * warp_pitch) + head_size]);
        }
        float sum = 0;
        float4 merged = {};
        for (uint32_t warp = 0; warp < warps; warp++, row += warp_pitch) {
            float weight = power_of_two(row[head_size] - top);
            float4 one = ((const float4 *)row)[i % (head_size / 4)];
            merged = {merged.x + (weight * one.x), merged.y + (weight * one.y),
                      merged.z + (weight * one.z), merged.w + (weight * one.w)};
            sum += weight;
        }
        float factor = sum == 0 ? 0 : __frcp_rn(sum);
        ((float4 *)outputs)[i] = {merged.x * factor, merged.y * factor, merged.z * factor,
                                  merged.w * factor};
        if (i % (head_size / 4) == 0) {
            lses[i / (head_size / 4)] = (top + __log2f(sum)) * (float)M_LN2;
        }
    }
}

template <int head_size, ww_dtype dtype>
WW_DEVICE void attend_in_block(const ww_attend_job &job, const stretch &work, uint32_t group,
                               uint32_t first_head) {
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

/* A place on the line of all tiles, on which each row is followed by its `row_cost`. */
struct cursor {
    uint64_t start; /* of the row */
    uint32_t sequence;
    uint32_t head;
};

WW_DEVICE uint64_t extent_of(const ww_attend_job &job, uint32_t sequence) {
    const ww_wave &wave = job.wave;
    return sequence < wave.sequence_count
               ? (uint64_t)(tiles_of(wave, length_of(wave, sequence)) + job.row_cost) *
                     wave.pages.heads
               : 0;
}

WW_DEVICE uint64_t share_size(const ww_attend_job &job) {
    uint64_t total = 0;
    for (uint32_t i = threadIdx.x % 32; i < job.wave.sequence_count; i += 32) {
        total += extent_of(job, i);
    }
    return max((sum_among<32>(total) + job.shares - 1) / job.shares, (uint64_t)blockDim.x / 32);
}

/* The row that holds `place`; past the last sequence if none does. */
WW_DEVICE cursor find_row(const ww_attend_job &job, uint64_t place) {
    uint64_t passed = 0;
    for (uint32_t first = 0; first < job.wave.sequence_count; first += 32) {
        uint64_t extent = extent_of(job, first + (threadIdx.x % 32));
        uint64_t end = passed + running_sum(extent);
        int lane = __ffs((int)__ballot_sync(WW_ALL_LANES, end > place)) - 1;
        if (lane >= 0) {
            uint64_t start = __shfl_sync(WW_ALL_LANES, end - extent, lane);
            uint64_t pitch = __shfl_sync(WW_ALL_LANES, extent, lane) / job.wave.pages.heads;
            auto head = (uint32_t)((place - start) / pitch);
            return {start + (head * pitch), first + lane, head};
        }
        passed = __shfl_sync(WW_ALL_LANES, end, 31);
    }
    return {passed, job.wave.sequence_count, 0};
}

template <int head_size, ww_dtype dtype> WW_DEVICE void attend(const ww_attend_job &job) {
    const ww_wave &wave = job.wave;
    const uint32_t group = job.queries.heads / wave.pages.heads;
    const uint32_t head_tiles = (group + WW_TILE_HEADS - 1) / WW_TILE_HEADS;
    const uint32_t share = blockIdx.x / head_tiles;
    follow_previous_kernel();
    const uint64_t size = share_size(job);
    const uint64_t begin = share * size;
    for (cursor at = find_row(job, begin);
         at.sequence < wave.sequence_count && at.start < begin + size;) {
        wave_row row = {at.sequence, at.head, length_of(wave, at.sequence)};
        uint32_t tiles = tiles_of(wave, row.length);
        uint32_t index = (at.sequence * wave.pages.heads) + at.head;
        /* Shares and rows only rise, so their sum numbers the parts. */
        stretch work = {row, (uint32_t)(max(begin, at.start) - at.start),
                        (uint32_t)min(begin + size - at.start, (uint64_t)tiles), share + index};
        if (work.first_tile < work.end_tile) {
            attend_in_block<head_size, dtype>(job, work, group,
                                              blockIdx.x % head_tiles * WW_TILE_HEADS);
        }
        if (at.start >= begin && threadIdx.x == 0) {
            job.spans[index] = {work.part, (uint32_t)((at.start - begin + tiles - 1) / size) + 1};
            if (row.length == 0) {
                report(wave, row, WW_KV_BAD_LENGTH,
                       wave.sequences.lengths[wave.first_sequence + row.sequence]);
            }
        }
        bool last = at.head + 1 == wave.pages.heads;
        at = {at.start + tiles + job.row_cost, at.sequence + last, last ? 0 : at.head + 1};
    }
}
