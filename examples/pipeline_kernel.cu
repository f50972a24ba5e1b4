/* Inverts every byte of a file on the GPU. Reads, kernels and writes all overlap.
 *   nvcc pipeline_kernel.cu $(pkg-config --cflags --libs warpway) */
#include "check.h"

static __global__ void invert(unsigned char *bytes, size_t size) {
    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t i = ((size_t)blockIdx.x * blockDim.x) + threadIdx.x; i < size; i += stride) {
        bytes[i] = ~bytes[i];
    }
}

static void check_cuda(cudaError_t error) {
    require(error == cudaSuccess, cudaGetErrorString(error));
}

int main(int argc, char **argv) {
    require(argc == 3, "Usage: example-pipeline-kernel FILE NEW_FILE");
    ww_context_options where = WW_OPTIONS(ww_context_options);
    where.device = "cuda";
    ww_context *context = nullptr;
    ww_endpoint from = 0;
    ww_endpoint to = 0;
    uint64_t size = 0;
    cudaStream_t stream = nullptr;
    check(ww_context_create(&context, &where));
    check(ww_file_open(&from, context, argv[1], WW_ACCESS_READ));
    check(ww_file_open(&to, context, argv[2], WW_ACCESS_CREATE_NEW));
    check(ww_endpoint_size(&size, context, from));
    check_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));

    ww_io_options io = WW_OPTIONS(ww_io_options);
    io.stream = stream;
    ww_pipeline_options options = WW_OPTIONS(ww_pipeline_options);
    options.io = &io;
    ww_pipeline *pipeline = nullptr;
    ww_pipeline_chunk chunk;
    check(ww_pipeline_create(&pipeline, context, {from, 0}, size, &options));
    while (check(ww_pipeline_next(&chunk, pipeline)), chunk.size > 0) {
        invert<<<1024, 256, 0, stream>>>((unsigned char *)chunk.data, chunk.size);
        check_cuda(cudaGetLastError());
        check(ww_pipeline_write(pipeline, {to, chunk.offset}, chunk.size));
    }
    ww_pipeline_destroy(pipeline);
    check_cuda(cudaStreamDestroy(stream));
    ww_context_destroy(context);
    return 0;
}
