/* Copies many small pieces of one buffer to their places, for the price of one launch.
 *
 * The source is usually host memory, so reads cross PCIe and set the speed: they are always
 * 16 bytes wide and aligned. Stores take the width that the destination's alignment allows. */
#include "kernels/scatter.h"

template <typename Unit>
static __device__ void copy_vectors(char *destination, const uint4 *source, uint32_t count) {
    constexpr uint32_t in_flight = 4;
    constexpr uint32_t units = 16 / sizeof(Unit);
    for (uint32_t first = threadIdx.x; first < count; first += in_flight * WW_SCATTER_THREADS) {
        uint4 vectors[in_flight];
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t at = first + (i * WW_SCATTER_THREADS);
            vectors[i] = at < count ? __ldcv(source + at) : uint4{};
        }
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t at = first + (i * WW_SCATTER_THREADS);
            if (at < count) {
                Unit parts[units];
                memcpy(parts, &vectors[i], sizeof(uint4));
#pragma unroll
                for (uint32_t part = 0; part < units; part++) {
                    ((Unit *)destination)[(at * units) + part] = parts[part];
                }
            }
        }
    }
}

extern "C" __global__ void __launch_bounds__(WW_SCATTER_THREADS)
    ww_scatter(const char *buffer, const ww_scatter_entry *entries) {
    /* One thread fetches the entry, so that it crosses PCIe once and not once a warp. */
    __shared__ uint4 fetched;
    if (threadIdx.x == 0) {
        fetched = __ldcv((const uint4 *)(entries + blockIdx.x));
    }
    __syncthreads();
    ww_scatter_entry entry;
    memcpy(&entry, &fetched, sizeof entry);

    const char *source = buffer + entry.source_offset;
    char *destination = (char *)entry.destination;
    uint32_t head = min(entry.size, (uint32_t)(-(uintptr_t)source % 16));
    uint32_t vectors = (entry.size - head) / 16;
    uint32_t tail_start = head + (vectors * 16);
    if (threadIdx.x < head) {
        destination[threadIdx.x] = __ldcv(source + threadIdx.x);
    }
    if (tail_start + threadIdx.x < entry.size) {
        destination[tail_start + threadIdx.x] = __ldcv(source + tail_start + threadIdx.x);
    }

    const uint4 *body = (const uint4 *)(source + head);
    destination += head;
    uintptr_t address = (uintptr_t)destination;
    if (address % 16 == 0) {
        copy_vectors<uint4>(destination, body, vectors);
    } else if (address % 4 == 0) {
        copy_vectors<uint32_t>(destination, body, vectors);
    } else {
        copy_vectors<uint8_t>(destination, body, vectors);
    }
}
