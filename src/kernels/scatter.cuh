/* Copies many small pieces of GPU memory out of one buffer, or into it, for the price of one
 * launch.
 *
 * The buffer is usually host memory, so its accesses cross PCIe and set the speed: they are always
 * 16 bytes wide and aligned. The other side takes the width that its alignment allows. */
#pragma once

#include "kernels/kernels.h"

template <typename Unit, bool gather>
static __device__ void copy_vectors(Unit *memory, uint4 *buffer, uint32_t count) {
    /* Single bytes take a register each, which the caller's own kernels need more. */
    constexpr uint32_t in_flight = sizeof(Unit) > 1 ? 4 : 1;
    constexpr uint32_t units = 16 / sizeof(Unit);
    for (uint32_t first = threadIdx.x; first < count; first += in_flight * blockDim.x) {
        uint4 vectors[in_flight];
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t at = first + (i * blockDim.x);
            Unit parts[units] = {};
#pragma unroll
            for (uint32_t part = 0; gather && at < count && part < units; part++) {
                parts[part] = memory[(at * units) + part];
            }
            memcpy(&vectors[i], parts, sizeof(uint4));
            if (!gather && at < count) {
                vectors[i] = __ldcv(buffer + at);
            }
        }
#pragma unroll
        for (uint32_t i = 0; i < in_flight; i++) {
            uint32_t at = first + (i * blockDim.x);
            Unit parts[units];
            memcpy(parts, &vectors[i], sizeof(uint4));
#pragma unroll
            for (uint32_t part = 0; !gather && at < count && part < units; part++) {
                memory[(at * units) + part] = parts[part];
            }
            if (gather && at < count) {
                buffer[at] = vectors[i];
            }
        }
    }
}

template <bool gather> static __device__ void copy_byte(char *memory, char *buffer) {
    if (gather) {
        *buffer = *memory;
    } else {
        *memory = __ldcv(buffer);
    }
}

template <bool gather>
static __device__ void copy_piece(char *memory, char *buffer, uint32_t size) {
    uint32_t head = min(size, (uint32_t)(-(uintptr_t)buffer % 16));
    uint32_t vectors = (size - head) / 16;
    uint32_t tail = head + (vectors * 16) + threadIdx.x;
    if (threadIdx.x < head) {
        copy_byte<gather>(memory + threadIdx.x, buffer + threadIdx.x);
    }
    if (tail < size) {
        copy_byte<gather>(memory + tail, buffer + tail);
    }

    uint4 *body = (uint4 *)(buffer + head);
    memory += head;
    if ((uintptr_t)memory % 16 == 0) {
        copy_vectors<uint4, gather>((uint4 *)memory, body, vectors);
    } else if ((uintptr_t)memory % 4 == 0) {
        copy_vectors<uint32_t, gather>((uint32_t *)memory, body, vectors);
    } else {
        copy_vectors<char, gather>(memory, body, vectors);
    }
}

/* The whole block calls this, with a barrier between two calls. */
static __device__ void copy_entry(const ww_scatter_job &job, uint32_t index) {
    /* One thread fetches the entry, so that it crosses PCIe once and not once a warp. */
    __shared__ uint4 fetched;
    if (threadIdx.x == 0) {
        fetched = __ldcv((const uint4 *)(job.entries + index));
    }
    __syncthreads();
    ww_scatter_entry entry;
    memcpy(&entry, &fetched, sizeof entry);
    if (job.gather) {
        copy_piece<true>((char *)entry.memory, job.buffer + entry.offset, entry.size);
    } else {
        copy_piece<false>((char *)entry.memory, job.buffer + entry.offset, entry.size);
    }
}

extern "C" __global__ void __launch_bounds__(WW_SCATTER_THREADS) ww_scatter(ww_scatter_job job) {
    copy_entry(job, blockIdx.x);
}
