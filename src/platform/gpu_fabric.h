/* CUDA's logical endpoints, for the cft path. Call ww_fabric_prepare first, and all of these
 * between ww_gpu_enter and ww_gpu_leave. `team` is the number of GPUs of a multicast endpoint, or
 * 0. */
#ifndef WW_PLATFORM_GPU_FABRIC_H
#define WW_PLATFORM_GPU_FABRIC_H

#include "platform/gpu_heap.h"

/* Whoever holds it, and shares an IMEX channel with its maker, can import the endpoint. */
typedef struct ww_fabric_handle {
    unsigned char bytes[64];
} ww_fabric_handle;

bool ww_fabric_is_built(void);

/* Says why the GPU can have no such endpoint, or makes its later memory fit for binding to one. */
ww_status ww_fabric_prepare(ww_gpu_heap *gpu, int team);

/* Ids are the process's own. Destroy their endpoints before releasing them. */
ww_status ww_fabric_reserve_ids(uint32_t *first, uint32_t count);
void ww_fabric_release_ids(uint32_t first, uint32_t count);

ww_status ww_fabric_create(ww_fabric_handle *handle, uint32_t id, const ww_gpu_heap *gpu, int team,
                           uint64_t size);
ww_status ww_fabric_import(uint32_t id, const ww_fabric_handle *handle);
/* Unbinds too. */
void ww_fabric_destroy(uint32_t id);

/* A multicast endpoint gets ready only once all of its team have joined. */
ww_status ww_fabric_join(uint32_t id, const ww_gpu_heap *gpu);
/* Before an endpoint is bound or used. */
ww_status ww_fabric_await(uint32_t id, double seconds);
ww_status ww_fabric_bind(uint32_t id, const ww_gpu_heap *gpu, ww_vmm_handle memory, uint64_t size);

#endif
