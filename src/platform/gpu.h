/* One GPU, as the rest of the library sees it: no CUDA types leave this layer.
 * A thread calls the functions after ww_gpu_enter between that and ww_gpu_leave. */
#ifndef WW_PLATFORM_GPU_H
#define WW_PLATFORM_GPU_H

#include "base/error.h"
#include "kernels/scatter.h"

typedef struct ww_gpu ww_gpu;
typedef struct ww_gpu_event ww_gpu_event;

typedef struct ww_gpu_info {
    int ordinal;
    char name[96];
    char pci_address[16];
    char uuid[16];
    /* Why the scatter kernel is not loaded; empty if it is. */
    char scatter_fault[160];
} ww_gpu_info;

/* Kernels have a stream of their own, so that they never put gaps between large copies. */
typedef enum ww_gpu_queue {
    WW_GPU_COPIES,
    WW_GPU_KERNELS
} ww_gpu_queue;

/* WW_ERR_UNAVAILABLE when there is no driver or no such GPU. `timeout` bounds every wait. */
ww_status ww_gpu_open(ww_gpu **gpu, int ordinal, double timeout);
void ww_gpu_close(ww_gpu *gpu);
const ww_gpu_info *ww_gpu_about(const ww_gpu *gpu);

/* Makes the CUDA context outlive ww_gpu_close. */
void ww_gpu_keep(ww_gpu *gpu);

/* True once a wait for a copy has failed. What the GPU may still read must then never be
 * reused, and freeing it could hang, so the release functions below leave it alone. */
bool ww_gpu_stuck(const ww_gpu *gpu);
ww_status ww_gpu_fail_stuck(const ww_gpu *gpu);

/* Both do nothing for NULL, which stands for a host context. */
ww_status ww_gpu_enter(ww_gpu *gpu);
void ww_gpu_leave(ww_gpu *gpu);

ww_status ww_gpu_alloc(void **memory, uint64_t size);
void ww_gpu_free(ww_gpu *gpu, void *memory);
ww_status ww_gpu_available(uint64_t *size);

/* The allocation of this GPU that holds a pointer; `size` is 0 for host memory. */
typedef struct ww_gpu_allocation {
    uintptr_t start;
    uint64_t size;
    bool pinned_host;
} ww_gpu_allocation;

ww_status ww_gpu_locate(ww_gpu_allocation *allocation, ww_gpu *gpu, const void *pointer);

/* Pins host memory; `view` receives the address at which kernels see it. */
ww_status ww_gpu_pin(char **view, ww_gpu *gpu, void *host, uint64_t size, bool read_only);
void ww_gpu_unpin(ww_gpu *gpu, void *host);

ww_status ww_gpu_copy(ww_gpu *gpu, ww_gpu_queue queue, void *destination, const void *source,
                      uint64_t size);
ww_status ww_gpu_scatter(ww_gpu *gpu, const char *buffer_view, const void *entries_view,
                         unsigned count);

ww_status ww_gpu_event_create(ww_gpu_event **event);
void ww_gpu_event_destroy(ww_gpu_event *event);
ww_status ww_gpu_event_record(ww_gpu *gpu, ww_gpu_event *event, ww_gpu_queue queue);
ww_status ww_gpu_event_wait(ww_gpu *gpu, ww_gpu_event *event);

/* Waits on the host for the work that a caller's stream holds now. `keep_waiting`, if not NULL,
 * is called between polls and ends the wait by failing. */
ww_status ww_gpu_stream_wait(ww_gpu *gpu, void *stream, ww_status (*keep_waiting)(void *),
                             void *argument);

#endif
