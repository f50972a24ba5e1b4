/* A block's get or put on a far page. It has completed on return. */
#pragma once

#include <warpway/device.cuh>

/* A put to a PE that has left is dropped and fails nothing, but here its bytes are lost. */
static __device__ __forceinline__ bool has_left(const ww_pe &pe, ww_address address) {
    return !wwi_is_file(address) &&
           wwi_any(WW_BLOCK,
                   threadIdx.x == 0 &&
                       wwi_acquire(&wwi_state_of(&pe)->health->left[wwi_peer_of(address)], 1));
}

static __device__ __noinline__ bool move_far(const ww_pe &pe, bool put, ww_address address,
                                             void *memory, uint64_t size) {
    if (put) {
        return ww_put<WW_BLOCK>(pe, address, memory, size) == WW_OK &&
               ww_quiet<WW_BLOCK>(pe) == WW_OK && !has_left(pe, address);
    }
    return ww_get<WW_BLOCK>(pe, memory, address, size) == WW_OK;
}
