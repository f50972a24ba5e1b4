/* Stands in for gpu_fabric.c in a build without WARPWAY_CFT, where no heap asks for an endpoint. */
#include "platform/gpu_fabric.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

bool ww_fabric_is_built(void) {
    return false;
}
ww_status ww_fabric_prepare(ww_gpu_heap *gpu, int team) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_fabric_reserve_ids(uint32_t *first, uint32_t count) {
    return WW_ERR_UNAVAILABLE;
}
void ww_fabric_release_ids(uint32_t first, uint32_t count) {
}
ww_status ww_fabric_create(ww_fabric_handle *handle, uint32_t id, const ww_gpu_heap *gpu, int team,
                           uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_fabric_import(uint32_t id, const ww_fabric_handle *handle) {
    return WW_ERR_UNAVAILABLE;
}
void ww_fabric_destroy(uint32_t id) {
}
ww_status ww_fabric_join(uint32_t id, const ww_gpu_heap *gpu) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_fabric_await(uint32_t id, double seconds) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_fabric_bind(uint32_t id, const ww_gpu_heap *gpu, ww_vmm_handle memory, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
