/* Loads from the threads of a kernel, each a group of its own. */
#include "issuers.h"

#include <stdio.h>
#include <stdlib.h>
#include <warpway/device.cuh>

#define MANY 6144 /* six times what a queue holds */
#define BLOCK 96
#define OPERATION static __device__ __noinline__ ww_status

typedef const ww_pe &issuer;

OPERATION get_value(uint64_t *value, issuer pe, const void *word, int peer, unsigned size) {
    return wwi_get_value(value, &pe, WW_THREAD, ww_at(pe, word, peer), size);
}

OPERATION put_value(issuer pe, const uint32_t *word, int peer, uint32_t value) {
    return ww_put_value(pe, ww_at(pe, word, peer), value);
}

OPERATION update(uint64_t *old, issuer pe, const uint64_t *word, int peer, ww_atomic_op op,
                 uint64_t operand, uint64_t expected) {
    return old ? ww_atomic_fetch(old, pe, ww_at(pe, word, peer), op, operand, expected)
               : ww_atomic(pe, ww_at(pe, word, peer), op, operand, expected);
}

OPERATION start_put(issuer pe, const void *to, int peer, const void *from) {
    return ww_put_nbi<WW_THREAD>(pe, ww_at(pe, to, peer), from, PIECE);
}

OPERATION start_get(issuer pe, void *to, const void *from, int peer) {
    return ww_get_nbi<WW_THREAD>(pe, to, ww_at(pe, from, peer), PIECE);
}

OPERATION quiet(issuer pe) {
    return ww_quiet(pe);
}

#include "load.h"

static __global__ void run_threads(ww_pe pe, load work, ww_status *statuses) {
    unsigned thread = (blockIdx.x * blockDim.x) + threadIdx.x;
    if (thread < work.threads) {
        statuses[thread] = run_share(pe, work, thread);
    }
}

static __global__ void encode_each(encoding *encodings) {
    encoding *each = &encodings[blockIdx.x];
    each->entry = wwi_mlx5_encode(each->queue_pair, each->index, each->request);
}

#define MUST(call) must(call, #call)

static void must(cudaError_t error, const char *call) {
    if (error != cudaSuccess) {
        fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(error));
        abort();
    }
}

/* One of each for each PE. They are made, and the kernel loaded, while no kernel waits. */
static cudaStream_t streams[2];
static ww_status *statuses_of[2];

static const char *prepare() {
    int count = 0;
    if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
        return "there is no GPU";
    }
    for (int pe = 0; pe < 2; pe++) {
        MUST(cudaStreamCreateWithFlags(&streams[pe], cudaStreamNonBlocking));
        MUST(cudaMallocHost(&statuses_of[pe], MANY * sizeof(ww_status)));
        run_threads<<<1, BLOCK, 0, streams[pe]>>>(ww_pe{}, load{}, nullptr);
        MUST(cudaGetLastError());
        MUST(cudaStreamSynchronize(streams[pe]));
    }
    return nullptr;
}

static ww_status run(ww_heap *heap, load work) {
    ww_pe pe = ww_heap_pe(heap);
    ww_status *statuses = statuses_of[pe.number];
    run_threads<<<(work.threads + BLOCK - 1) / BLOCK, BLOCK, 0, streams[pe.number]>>>(pe, work,
                                                                                      statuses);
    MUST(cudaGetLastError());
    MUST(cudaStreamSynchronize(streams[pe.number]));
    for (unsigned i = 0; i < work.threads; i++) {
        WWI_TRY(statuses[i]);
    }
    return WW_OK;
}

static void encode(encoding *encodings, unsigned count) {
    encoding *copy = nullptr;
    MUST(cudaMalloc(&copy, count * sizeof *copy));
    MUST(cudaMemcpy(copy, encodings, count * sizeof *copy, cudaMemcpyDefault));
    encode_each<<<count, 1>>>(copy);
    MUST(cudaGetLastError());
    MUST(cudaMemcpy(encodings, copy, count * sizeof *copy, cudaMemcpyDefault));
    MUST(cudaFree(copy));
}

const issuers gpu_issuers = {"cuda", MANY, prepare, run, encode};
