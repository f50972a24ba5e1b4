/* CUDA's multicast objects, for NVLS. One is shared, mapped and released like the memory of
 * gpu_heap.h. Call ww_multicast_prepare first, and all between ww_gpu_enter and ww_gpu_leave. */
#ifndef WW_PLATFORM_GPU_MULTICAST_H
#define WW_PLATFORM_GPU_MULTICAST_H

#include "platform/gpu_heap.h"

/* For a GPU that offers multicast: makes its later memory fit for binding. */
ww_status ww_multicast_prepare(ww_gpu_heap *gpu, int team);

ww_status ww_multicast_create(ww_vmm_handle *object, int team, uint64_t size);
ww_status ww_multicast_join(ww_vmm_handle object, const ww_gpu_heap *gpu);

/* Binding and mapping wait, with no deadline, until the whole team has joined. */
ww_status ww_multicast_bind(ww_vmm_handle object, ww_vmm_handle memory, uint64_t size);
void ww_multicast_unbind(ww_vmm_handle object, const ww_gpu_heap *gpu, uint64_t size);

#endif
