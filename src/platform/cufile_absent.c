/* Stands in for cufile_library.c in a build without cufile.h. It never starts, so nothing else
 * is reached. */
#include "platform/cufile_library.h"

#include <string.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

static ww_status absent(void) {
    return ww_fail(WW_ERR_UNAVAILABLE,
                   "this build has no cuFile support; build with cufile.h 1.15 or newer");
}

ww_status ww_cufile_open(ww_cufile_handle **handle, int descriptor) {
    return absent();
}
void ww_cufile_close(ww_cufile_handle *handle) {
}
ww_status ww_cufile_start(const ww_cufile_tuning *tuning) {
    return absent();
}
ww_status ww_cufile_stream_borrow(ww_cufile_stream **stream, const ww_gpu *gpu) {
    return absent();
}
ww_status ww_cufile_prove_dma(ww_cufile_handle *handle, ww_gpu *gpu, size_t size, bool write) {
    return absent();
}
ww_status ww_cufile_run_batch(ww_cufile_io *ios, size_t count, double timeout) {
    return absent();
}
ww_status ww_cufile_enqueue(bool *queued, ww_cufile_io *io, ww_cufile_stream *stream,
                            void *callers) {
    return absent();
}
void ww_cufile_run(ww_cufile_io *io) {
}
void ww_cufile_stream_return(ww_cufile_stream *stream) {
}
int ww_cufile_version(void) {
    return 0;
}
bool ww_cufile_parameter_at(const char **name, uint64_t *value, size_t index) {
    return false;
}
const char *ww_cufile_describe(int code) {
    return strerror(code);
}
bool ww_cufile_register(void *buffer, uint64_t size) {
    return false;
}
void ww_cufile_unregister(void *buffer) {
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
