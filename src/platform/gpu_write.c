#include "platform/gpu_write.h"

#include "platform/cuda_driver.h"

extern const unsigned char ww_write_fatbin[];

ww_status ww_gpu_writer_open(ww_gpu_writer *self) {
    CUresult result = ww_cuda.cuModuleLoadData((CUmodule *)&self->module, ww_write_fatbin);
    if (result == CUDA_SUCCESS) {
        result = ww_cuda.cuModuleGetFunction((CUfunction *)&self->kernel, self->module,
                                             "ww_write_batch_kernel");
    }
    return ww_cuda_check(result, "load the kernel that writes");
}

void ww_gpu_writer_close(ww_gpu_writer *self) {
    if (self->module) {
        ww_cuda.cuModuleUnload(self->module);
    }
}

ww_status ww_gpu_writer_launch(const ww_gpu_writer *self, void *stream, unsigned warps,
                               ww_write_job *job) {
    void *arguments[] = {job};
    return ww_cuda_check(
        ww_cuda.cuLaunchKernel(self->kernel, warps, 1, 1, 32, 1, 1, 0, stream, arguments, NULL),
        "launch the kernel that writes");
}
