/* What symmetric heaps need of the GPU beyond gpu.h: memory that processes can share, and their
 * kernels. Call ww_gpu_heap_open first, and all of these between ww_gpu_enter and ww_gpu_leave. */
#ifndef WW_PLATFORM_GPU_HEAP_H
#define WW_PLATFORM_GPU_HEAP_H

#include "kernels/heap_job.h"
#include "platform/gpu.h"

typedef enum ww_heap_kernel {
    WW_HEAP_WORD,
    WW_HEAP_MOVE,
    WW_HEAP_COLLECT,
    WW_HEAP_DELIVER
} ww_heap_kernel;

/* Starts zeroed. */
typedef struct ww_gpu_heap {
    int device;                 /* the CUdevice */
    uint64_t granularity;       /* of the sizes and addresses below */
    unsigned more_handle_types; /* by which memory may be shared, beside file descriptors */
    void *module;
    void *kernels[WW_HEAP_DELIVER + 1];
} ww_gpu_heap;

ww_status ww_gpu_heap_open(ww_gpu_heap *self, const ww_gpu *gpu);
void ww_gpu_heap_close(ww_gpu_heap *self);

ww_status ww_gpu_heap_launch(const ww_gpu_heap *self, ww_heap_kernel kernel, void *stream,
                             unsigned blocks, ww_heap_job *job);

/* Physical memory. It lasts while any process has a handle, a descriptor or a mapping of it. */
typedef uint64_t ww_vmm_handle;

ww_status ww_vmm_create(ww_vmm_handle *handle, const ww_gpu_heap *self, uint64_t size);
ww_status ww_vmm_export(int *descriptor, ww_vmm_handle handle);
ww_status ww_vmm_import(ww_vmm_handle *handle, int descriptor);
void ww_vmm_release(ww_vmm_handle handle);

ww_status ww_vmm_reserve(char **start, const ww_gpu_heap *self, uint64_t size);
void ww_vmm_unreserve(char *start, uint64_t size);
ww_status ww_vmm_map(const ww_gpu_heap *self, char *start, uint64_t size, ww_vmm_handle handle);
void ww_vmm_unmap(char *start, uint64_t size);

/* Whether this GPU's atomics work on the memory of the GPU at a PCI address. */
bool ww_gpu_has_atomics_to(const ww_gpu_heap *self, const char *pci_address);

/* Its kernels start before the blocks that others still have to run. */
ww_status ww_gpu_stream_create_urgent(void **stream);
ww_status ww_gpu_stream_copy(void *stream, void *destination, const void *source, ww_tile tile);
ww_status ww_gpu_stream_clear(void *stream, void *memory, uint64_t size);
/* WW_PENDING while the stream has work. */
ww_status ww_gpu_stream_poll(void *stream);

#endif
