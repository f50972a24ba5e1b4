/* Stands in for gpu_write.c in a build without nvcc, where no GPU ever opens. */
#include "platform/gpu_write.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

ww_status ww_gpu_writer_open(ww_gpu_writer *self) {
    return WW_ERR_UNAVAILABLE;
}
void ww_gpu_writer_close(ww_gpu_writer *self) {
}
ww_status ww_gpu_writer_launch(const ww_gpu_writer *self, void *stream, unsigned warps,
                               ww_write_job *job) {
    return WW_ERR_UNAVAILABLE;
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
