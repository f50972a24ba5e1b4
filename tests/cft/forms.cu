/* Calls everything that can take the cft or NVLS path, for tools/check-cft to compile. */
#include <warpway/device.cuh>

extern __shared__ __align__(16) char donated[];

extern "C" __global__ void point_to_point(ww_pe pe, char *data, uint64_t *word, ww_tile tile,
                                          int peer, ww_atomic_op op) {
    ww_smem_give(pe, donated, ww_smem_ask(WW_SMEM_MINIMUM));
    ww_address there = ww_at(pe, data, peer);
    ww_address counter = ww_at(pe, word, peer);
    ww_put_tile_nbi<WW_BLOCK>(pe, there, data, tile);
    ww_get_tile<WW_WARP>(pe, data, there, tile);
    ww_put_value(pe, there, (uint16_t)1);
    ww_atomic_fetch(word, pe, counter, op, 1, 2);
    ww_atomic(pe, counter, op, (uint32_t)1, 2);
    ww_send_signal(pe, {counter, WW_ATOMIC_SET, 1});
    ww_wait_until(pe, word, WW_EQ, 1);
    ww_smem_release(pe);
}

extern "C" __global__ void __launch_bounds__(512)
    collectives(ww_pe pe, char *destination, const char *source, ww_tile tile, ww_dtype dtype) {
    ww_smem_give(pe, donated, ww_smem_ask(WW_SMEM_MINIMUM));
    ww_barrier<WW_THREAD>(pe, WW_TEAM_WORLD, threadIdx.x);
    ww_all_gather<WW_WARP>(pe, WW_TEAM_WORLD, destination, source, tile.row_size, threadIdx.x / 32);
    ww_reduce_tile<WW_BLOCK>(pe, WW_TEAM_WORLD, destination, source, tile, dtype, WW_SUM,
                             WW_ALL_RANKS);
    ww_smem_release(pe);
}
