/* The kernel of write links. Call these between ww_gpu_enter and ww_gpu_leave. */
#ifndef WW_PLATFORM_GPU_WRITE_H
#define WW_PLATFORM_GPU_WRITE_H

#include "base/error.h"
#include "kernels/write_job.h"

/* Starts zeroed. */
typedef struct ww_gpu_writer {
    void *module;
    void *kernel;
} ww_gpu_writer;

ww_status ww_gpu_writer_open(ww_gpu_writer *self);
void ww_gpu_writer_close(ww_gpu_writer *self);
ww_status ww_gpu_writer_launch(const ww_gpu_writer *self, void *stream, unsigned warps,
                               ww_write_job *job);

#endif
