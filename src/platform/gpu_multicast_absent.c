/* Stands in for gpu_multicast.c in a build without nvcc, where no GPU ever opens. */
#include "platform/gpu_multicast.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

ww_status ww_multicast_prepare(ww_gpu_heap *gpu, int team) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_multicast_create(ww_vmm_handle *object, int team, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_multicast_join(ww_vmm_handle object, const ww_gpu_heap *gpu) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_multicast_bind(ww_vmm_handle object, ww_vmm_handle memory, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
void ww_multicast_unbind(ww_vmm_handle object, const ww_gpu_heap *gpu, uint64_t size) {
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
