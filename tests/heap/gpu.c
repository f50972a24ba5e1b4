#include "gpu.h"

#include "kernels.h"
#include "suite.h"

#include <cuda_runtime_api.h>

#define CUDA(call) insist_on_cuda(__LINE__, #call, call)

static void insist_on_cuda(int line, const char *text, cudaError_t error) {
    if (error != cudaSuccess) {
        complain(__FILE__, line, "%s: %s", text, cudaGetErrorString(error));
        give_up();
    }
}

const char *gpu_obstacle(void) {
    int count = 0;
    struct cudaFuncAttributes attributes;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
        return "there is no GPU";
    }
    if (cudaFuncGetAttributes(&attributes, script_kernel()) == cudaErrorNoKernelImageForDevice) {
        return "the suite's kernels are not built for this GPU; set WARPWAY_PROGRAM_ARCH";
    }
    return NULL;
}

static void launch(const void *kernel, const actor *shape, unsigned smem, void **arguments) {
    dim3 grid = {shape->blocks, 1, 1};
    dim3 block = {shape->shape[0], shape->shape[1], shape->shape[2]};
    CUDA(cudaLaunchKernel(kernel, grid, block, arguments, smem, me.stream));
    if (me.meanwhile) {
        me.meanwhile();
    }
    /* A copy queued behind a waiting kernel could hold up the copies of other PEs. */
    CUDA(cudaStreamSynchronize(me.stream));
}

/* A kernel's first launch may load it and grow the stacks, which waits for the whole GPU. Without
 * a heap the kernels return at once. */
static void warm_up(const void *kernel) {
    int most = 0;
    struct cudaFuncAttributes attributes;
    CUDA(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, 0));
    CUDA(cudaFuncGetAttributes(&attributes, kernel));
    CUDA(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                              most - (int)attributes.sharedSizeBytes));
    uint64_t zeros[32] = {0};
    launch(kernel, &(actor){.blocks = 1, .shape = {1, 1, 1}}, 0, (void *[]){zeros, zeros, zeros});
}

void gpu_equip(void) {
    CUDA(cudaSetDevice(0));
    CUDA(cudaStreamCreateWithFlags((cudaStream_t *)&me.stream, cudaStreamNonBlocking));
    CUDA(cudaMalloc((void **)&me.outside, ARENA));
    CUDA(cudaMalloc((void **)&me.script_on_gpu, sizeof(script)));
    CUDA(cudaMallocHost((void **)&me.pinned, ARENA));
    CUDA(cudaMallocHost((void **)&me.bounce, ARENA));
    CUDA(cudaMallocHost((void **)&me.script, sizeof(script)));
    warm_up(script_kernel());
    warm_up(litmus_kernel());
}

void gpu_drain(void) {
    cudaStreamSynchronize(me.stream);
}

void gpu_copy(void *destination, const void *source, uint64_t size) {
    CUDA(cudaMemcpyAsync(destination, source, size, cudaMemcpyDefault, me.stream));
    CUDA(cudaStreamSynchronize(me.stream));
}

unsigned gpu_multiprocessors(void) {
    int count = 0;
    CUDA(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, 0));
    return count;
}

void *gpu_allocate(void) {
    void *memory = NULL;
    CUDA(cudaMalloc(&memory, 4 * MIB));
    return memory;
}

void gpu_wait_for_device(void *allocated) {
    CUDA(allocated ? cudaFree(allocated) : cudaDeviceSynchronize());
}

void gpu_begin_capture(void) {
    CUDA(cudaStreamBeginCapture(me.stream, cudaStreamCaptureModeThreadLocal));
}

void *gpu_end_capture(void) {
    cudaGraph_t captured = NULL;
    cudaGraphExec_t graph = NULL;
    CUDA(cudaStreamEndCapture(me.stream, &captured));
    CUDA(cudaGraphInstantiate(&graph, captured, 0));
    CUDA(cudaGraphDestroy(captured));
    CUDA(cudaGraphUpload(graph, me.stream));
    CUDA(cudaStreamSynchronize(me.stream));
    return graph;
}

void gpu_launch_graph(void *graph) {
    CUDA(cudaGraphLaunch(graph, me.stream));
    CUDA(cudaStreamSynchronize(me.stream));
}

void gpu_destroy_graph(void *graph) {
    CUDA(cudaGraphExecDestroy(graph));
}

void gpu_run_script(void) {
    ww_pe pe = ww_heap_pe(me.heap);
    launch(script_kernel(), &me.actor, OPERAND_ROOM + me.actor.donation_offset + me.actor.donation,
           (void *[]){&pe, (void *)&me.script_on_gpu, &me.actor});
}

void gpu_run_litmus(verdict *result, litmus trial) {
    ww_pe pe = ww_heap_pe(me.heap);
    unsigned threads = me.actor.way == BY_THREAD ? 1 : me.actor.way == BY_WARP ? 32 : 128;
    actor shape = {.blocks = trial.copies, .shape = {threads, 1, 1}};
    store(me.outside, result, sizeof *result);
    launch(litmus_kernel(), &shape, trial.donation, (void *[]){&pe, &trial, (void *)&me.outside});
    load(result, me.outside, sizeof *result);
}

donations gpu_donations(void) {
    return (donations){smem_ask(0), smem_ask(1), smem_ask(2)};
}

bool gpu_has_tma(void) {
    struct cudaFuncAttributes attributes;
    CUDA(cudaFuncGetAttributes(&attributes, script_kernel()));
    return attributes.ptxVersion >= 90;
}
