/* A block's get or put on a far page. It has completed on return. */
#pragma once

#include <warpway/device.cuh>

static __device__ __noinline__ bool move_far(const ww_pe &pe, bool put, ww_address address,
                                             void *memory, uint64_t size) {
    if (put) {
        return ww_put<WW_BLOCK>(pe, address, memory, size) == WW_OK &&
               ww_quiet<WW_BLOCK>(pe) == WW_OK;
    }
    return ww_get<WW_BLOCK>(pe, memory, address, size) == WW_OK;
}
