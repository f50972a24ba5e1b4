/* Stands in for cufile_library.c in a build without cufile.h. No file ever opens, so nothing else
 * is reached. */
#include "platform/cufile_library.h"

#include <errno.h>
#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

static ww_status absent(void) {
    return ww_fail(WW_ERR_UNAVAILABLE,
                   "this build has no cuFile support; build with cufile.h 1.15 or newer");
}

ww_status ww_cufile_open(ww_cufile_handle **handle, int descriptor) {
    return absent();
}
void ww_cufile_close(ww_cufile_handle *handle) {
}
ww_status ww_cufile_prove_dma(ww_cufile_handle *handle, ww_gpu *gpu, size_t size) {
    return absent();
}
ssize_t ww_cufile_read(ww_cufile_handle *handle, void *base, uint64_t base_offset, size_t size,
                       uint64_t file_offset) {
    return -ENOSYS;
}
const char *ww_cufile_describe(int code) {
    return strerror(code);
}
bool ww_cufile_register(void *buffer, uint64_t size) {
    return false;
}
void ww_cufile_unregister(void *buffer) {
}

// NOLINTEND(misc-unused-parameters)
