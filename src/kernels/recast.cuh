/* What casting and quantising share. */
#pragma once

#include "kernels/codec.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <type_traits>

/* So many elements, moved as one. */
template <typename Element, int count> struct alignas(count * sizeof(Element)) lump {
    Element elements[count];
};

template <int size>
using carrier =
    std::conditional_t<size == 16, uint4, std::conditional_t<size == 8, uint2, uint32_t>>;

/* Each byte is touched once, so these ask the cache not to keep it. */
template <typename Lump> static __device__ Lump load_lump(const void *source) {
    carrier<sizeof(Lump)> bits = __ldcs((const carrier<sizeof(Lump)> *)source);
    Lump loaded;
    memcpy((void *)&loaded, &bits, sizeof loaded);
    return loaded;
}

template <typename Lump> static __device__ void store_lump(void *destination, const Lump &value) {
    carrier<sizeof(Lump)> bits;
    memcpy(&bits, &value, sizeof bits);
    __stcs((carrier<sizeof(Lump)> *)destination, bits);
}

/* This block's rectangle, and its number among that one's blocks. */
static __device__ uint32_t find_recast(uint32_t &block, const ww_recast_job &job) {
    uint32_t index = 0;
    for (uint32_t step = 32; step > 0; step /= 2) {
        index += index + step < job.count && job.ends[index + step - 1] <= blockIdx.x ? step : 0;
    }
    block = blockIdx.x - (index > 0 ? job.ends[index - 1] : 0);
    return index;
}

/* Whether every row starts on such lumps. */
template <typename Source, typename Result>
static __device__ bool is_aligned(const ww_recast &recast) {
    uint64_t pitched = recast.rows > 1 ? ~0ULL : 0;
    return (recast.source | (recast.source_pitch & pitched)) % sizeof(Source) == 0 &&
           (recast.destination | (recast.destination_pitch & pitched)) % sizeof(Result) == 0;
}
