/* Joins the job that mpirun or srun started, or makes one of this process alone. */
#ifndef EXAMPLES_JOB_CUH
#define EXAMPLES_JOB_CUH

#include "check.h"

#include <warpway/device.cuh>

static inline void check_cuda(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

struct job {
    ww_context *context = nullptr;
    ww_heap *heap = nullptr;
    cudaStream_t stream = nullptr;
    ww_pe pe;

    /* The machine's processes take its GPUs in turn. */
    job() {
        int local_number = 0;
        int local_count = 0;
        int gpus = 0;
        check(ww_launcher_place(&local_number, &local_count));
        check_cuda(cudaGetDeviceCount(&gpus));
        check_cuda(cudaSetDevice(local_number % gpus));
        check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        char device[24];
        snprintf(device, sizeof device, "cuda:%d", local_number % gpus);
        ww_context_options options = WW_OPTIONS(ww_context_options);
        options.device = device;
        options.heap_size = 64 << 20;
        check(ww_context_create(&context, &options));
        check(ww_heap_create(&heap, context, nullptr));
        pe = ww_heap_pe(heap);
    }

    ~job() {
        check(ww_team_barrier(heap, WW_TEAM_WORLD, WW_BLOCKING));
        ww_heap_destroy(heap);
        ww_context_destroy(context);
        cudaStreamDestroy(stream);
    }

    /* Zeroed. */
    template <typename T> T *symmetric(size_t count) const {
        void *memory = nullptr;
        check(ww_heap_alloc(&memory, heap, count * sizeof(T), 0));
        return (T *)memory;
    }

    /* Waits for the stream, reports what its kernels met, and copies a result to the host. */
    template <typename T> void finish(T *to, const T *from, size_t count) const {
        check_cuda(cudaGetLastError());
        check(ww_heap_synchronize(heap, stream));
        check_cuda(cudaMemcpy(to, from, count * sizeof(T), cudaMemcpyDeviceToHost));
    }
};

#endif
