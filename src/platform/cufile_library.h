/* libcufile, loaded on first use. Calls need the GPU entered. */
#ifndef WW_PLATFORM_CUFILE_LIBRARY_H
#define WW_PLATFORM_CUFILE_LIBRARY_H

#include "platform/gpu.h"

#include <sys/types.h>

typedef struct ww_cufile_handle ww_cufile_handle;

/* Starts cuFile if need be. WW_ERR_UNAVAILABLE says why it cannot serve the file. */
ww_status ww_cufile_open(ww_cufile_handle **handle, int descriptor);
void ww_cufile_close(ww_cufile_handle *handle);

/* cuFile has no call that says whether it uses DMA, so this reads `size` bytes and looks at what
 * its counters did. WW_ERR_UNAVAILABLE says what they showed instead. */
ww_status ww_cufile_prove_dma(ww_cufile_handle *handle, ww_gpu *gpu, size_t size);

/* Like pread into base + base_offset, except that a failure is a negated errno or cuFile code. */
ssize_t ww_cufile_read(ww_cufile_handle *handle, void *base, uint64_t base_offset, size_t size,
                       uint64_t file_offset);
const char *ww_cufile_describe(int code);

bool ww_cufile_register(void *buffer, uint64_t size);
void ww_cufile_unregister(void *buffer);

#endif
