/* Stands in for gpu_heap.c in a build without nvcc, where no GPU ever opens. */
#include "platform/gpu_heap.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

ww_status ww_gpu_heap_open(ww_gpu_heap *self, const ww_gpu *gpu) {
    return WW_ERR_UNAVAILABLE;
}
void ww_gpu_heap_close(ww_gpu_heap *self) {
}
ww_status ww_gpu_heap_launch(const ww_gpu_heap *self, ww_heap_kernel kernel, void *stream,
                             unsigned blocks, ww_heap_job *job) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_vmm_create(ww_vmm_handle *handle, const ww_gpu_heap *self, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_vmm_export(int *descriptor, ww_vmm_handle handle) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_vmm_import(ww_vmm_handle *handle, int descriptor) {
    return WW_ERR_UNAVAILABLE;
}
void ww_vmm_release(ww_vmm_handle handle) {
}
ww_status ww_vmm_reserve(char **start, const ww_gpu_heap *self, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
void ww_vmm_unreserve(char *start, uint64_t size) {
}
ww_status ww_vmm_map(const ww_gpu_heap *self, char *start, uint64_t size, ww_vmm_handle handle) {
    return WW_ERR_UNAVAILABLE;
}
void ww_vmm_unmap(char *start, uint64_t size) {
}
bool ww_gpu_has_atomics_to(const ww_gpu_heap *self, const char *pci_address) {
    return false;
}
ww_status ww_gpu_stream_create_urgent(void **stream) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_gpu_stream_copy(void *stream, void *destination, const void *source, ww_tile tile) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_gpu_stream_clear(void *stream, void *memory, uint64_t size) {
    return WW_ERR_UNAVAILABLE;
}
ww_status ww_gpu_stream_poll(void *stream) {
    return WW_ERR_UNAVAILABLE;
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
