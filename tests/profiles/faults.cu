/*
 * Kernels built to have one fault each, for `warpway advise` to find, and healthy ones for it to
 * leave alone. With -DCURED the same names have their cures. They are sized for an H100.
 */
#include <cuda_bf16.h>
#include <stdint.h>
#include <stdio.h>

#ifdef CURED
#define EITHER(faulty, cured) cured
#else
#define EITHER(faulty, cured) faulty
#endif

#define THREAD ((blockIdx.x * blockDim.x) + threadIdx.x)
#define THREADS (gridDim.x * blockDim.x)

enum {
    BYTES = 256 << 20,
    FLOATS = BYTES / 4,
    HOST_BYTES = 16 << 20
};

/* One load in flight for each thread, so the rate follows the number of warps. */
template <typename T>
static __device__ void shallow_copy(void *to, const void *from, unsigned bytes) {
#pragma unroll 1
    for (unsigned i = THREAD; i < bytes / sizeof(T); i += THREADS) {
        ((T *)to)[i] = ((const T *)from)[i];
    }
}

/* Keeps LIVE values live, in chains that do not wait for each other. */
template <typename T, int LIVE> static __device__ float mix(const float *from, int rounds) {
    T values[LIVE];
#pragma unroll
    for (int i = 0; i < LIVE; i++) {
        values[i] = from[threadIdx.x + (i * 1024)];
    }
#pragma unroll 4
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int i = 0; i < LIVE; i++) {
            values[i] = (values[i] * values[(i + (LIVE / 2)) % LIVE]) + T(0.25);
        }
    }
    T sum = 0;
#pragma unroll
    for (int i = 0; i < LIVE; i++) {
        sum += values[i];
    }
    return sum;
}

/* The cure moves half the bytes. */
static __global__ void bandwidth(void *to, const void *from) {
    struct alignas(16) pack {
        EITHER(float, __nv_bfloat16) values[EITHER(4, 8)];
    } loaded = ((const pack *)from)[THREAD];
    for (auto &value : loaded.values) {
        value = value + value;
    }
    ((pack *)to)[THREAD] = loaded;
}

static __global__ void compute_fma(float *to, const float *from, int rounds) {
    to[THREAD] = mix<float, 16>(from, rounds);
}

static __global__ void compute_double(float *to, const float *from, int rounds) {
    to[THREAD] = mix<EITHER(double, float), 16>(from, rounds);
}

static __global__ void compute_tensor(float *to, const unsigned *from, int rounds) {
    unsigned word = from[threadIdx.x];
    float sums[8][4] = {};
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (float *sum : sums) {
            asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, "
                         "{%4,%4,%4,%4}, {%4,%4}, {%0,%1,%2,%3};"
                         : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
                         : "r"(word));
        }
    }
    float total = 0;
#pragma unroll
    for (float *sum : sums) {
        total += sum[0] + sum[1] + sum[2] + sum[3];
    }
    to[THREAD] = total;
}

/* A branch that is never taken still sets the number of registers. */
static __global__ void occupancy_registers(float *to, const float *from, int rare_rounds) {
    if (rare_rounds) {
        to[THREAD] = mix<float, EITHER(160, 8)>(from, rare_rounds);
    }
    shallow_copy<float2>(to, from, BYTES / 2);
}

static __global__ void occupancy_shared(float *to, const float *from) {
    shallow_copy<float2>(to, from, BYTES / 2);
}

static __global__ void occupancy_block(float *to, const float *from) {
    shallow_copy<float>(to, from, BYTES / 2);
}

static __global__ void latency(float *to, const float *from) {
    shallow_copy<EITHER(uint16_t, uint4)>(to, from, BYTES / 2);
}

/* One warp works while the others wait for it. The cure shares the work out. */
static __global__ void latency_barrier(float *to, const float *from, int rounds) {
    float value = from[threadIdx.x];
    for (int round = 0; round < rounds; round++) {
        if (EITHER(threadIdx.x < 32, true)) {
#pragma unroll 8
            for (int i = 0; i < EITHER(1024, 32); i++) {
                value = (value * value) + 0.25f;
            }
        }
        __syncthreads();
    }
    to[THREAD] = value;
}

/* Each thread sums a row of its own, or in the cure a column. */
static __global__ void uncoalesced(float *to, const float *from) {
    float sum = 0;
#pragma unroll 8
    for (unsigned i = 0; i < 64; i++) {
        sum += from[EITHER((THREAD * 64) + i, (i * THREADS) + THREAD)];
    }
    to[THREAD] = sum;
}

static __global__ void bank_conflicts(float *to, const float *from, int rounds) {
    __shared__ volatile float tile[32][EITHER(32, 33)];
    for (unsigned i = threadIdx.x; i < 1024; i += blockDim.x) {
        tile[i / 32][i % 32] = from[i];
    }
    __syncthreads();
    float sum = 0;
    for (int round = 0; round < rounds; round++) {
#pragma unroll
        for (int column = 0; column < 32; column++) {
            sum += tile[threadIdx.x % 32][column];
        }
    }
    to[THREAD] = sum;
}

static __global__ void __launch_bounds__(256, EITHER(8, 2))
    spills(float *to, const float *from, int rounds) {
    to[THREAD] = mix<float, 48>(from, rounds);
}

template <int WAY> static __device__ __noinline__ float branch(float value, int rounds) {
#pragma unroll 16
    for (int round = 0; round < rounds; round++) {
        value = (value * value) + (0.01f * WAY);
    }
    return value;
}

/* The way is chosen by lane, or in the cure by warp. */
static __global__ void divergence(float *to, const float *from, int rounds) {
    float value = from[threadIdx.x];
    unsigned way = (EITHER(threadIdx.x, (threadIdx.x / 32) + blockIdx.x)) % 4;
    to[THREAD] = way == 0   ? branch<1>(value, rounds)
                 : way == 1 ? branch<2>(value, rounds)
                 : way == 2 ? branch<3>(value, rounds)
                            : branch<4>(value, rounds);
}

static __global__ void small_grid(float *to, const float *from) {
    shallow_copy<uint4>(to, from, BYTES / 4);
}

/* One block more than the GPU holds at once, or in the cure the same work in one wave. */
static __global__ void grid_tail(float *to, const float *from, int rounds) {
    to[THREAD] = mix<float, 16>(from, rounds);
}

/* Few warps on purpose, each with many loads in flight. */
static __global__ void __launch_bounds__(256, 1) healthy_deep(uint4 *to, const uint4 *from) {
    for (unsigned tile = blockIdx.x; tile < BYTES / 16 / 4096; tile += gridDim.x) {
        uint4 loaded[16];
#pragma unroll
        for (int i = 0; i < 16; i++) {
            loaded[i] = from[(tile * 4096) + (i * 256) + threadIdx.x];
        }
#pragma unroll
        for (int i = 0; i < 16; i++) {
            to[(tile * 4096) + (i * 256) + threadIdx.x] = loaded[i];
        }
    }
}

/* A few blocks are enough to fill PCIe, either way. */
static __global__ void healthy_host_read(float *to, const float *host) {
    shallow_copy<uint4>(to, host, HOST_BYTES);
}

static __global__ void healthy_host_write(float *host, const float *from) {
    shallow_copy<uint4>(host, from, HOST_BYTES);
}

static __global__ void healthy_tiny(float *to) {
    to[THREAD] = 1;
}

template <typename T, int PARTS> static __global__ void healthy_repeated(T *to, const T *from) {
    shallow_copy<T>(to, from, BYTES / PARTS);
}

static void launch_twins(float *to, float *from, int sms) {
    const int much = 120 << 10;
    cudaFuncSetAttribute(occupancy_shared, cudaFuncAttributeMaxDynamicSharedMemorySize, much);
    cudaFuncSetAttribute(grid_tail, cudaFuncAttributeMaxDynamicSharedMemorySize, much);
    bandwidth<<<FLOATS / EITHER(4, 8) / 256, 256>>>(to, from);
    compute_double<<<sms * 24, 256>>>(to, from, 256);
    occupancy_registers<<<sms * 16, 256>>>(to, from, 0);
    occupancy_shared<<<sms * 16, 256, EITHER(much, 8 << 10)>>>(to, from);
    occupancy_block<<<sms * EITHER(128, 16), EITHER(32, 256)>>>(to, from);
    latency<<<sms * 16, 256>>>(to, from);
    latency_barrier<<<sms * 4, 1024>>>(to, from, 16);
    uncoalesced<<<FLOATS / 2 / 64 / 256, 256>>>(to, from);
    bank_conflicts<<<sms * 8, 256>>>(to, from, 16);
    spills<<<sms * 24, 256>>>(to, from, 32);
    divergence<<<sms * 16, 256>>>(to, from, 1024);
    small_grid<<<EITHER(16, sms * 8), 256>>>(to, from);
    grid_tail<<<sms + EITHER(1, 0), 1024, much>>>(to, from, EITHER(528, 532));
}

static void launch_singles(float *to, float *from, float *host, int sms) {
    const int much = 120 << 10;
    cudaFuncSetAttribute(healthy_deep, cudaFuncAttributeMaxDynamicSharedMemorySize, much);
    compute_fma<<<sms * 24, 256>>>(to, from, 256);
    compute_tensor<<<sms * 8, 256>>>(to, (unsigned *)from, 128);
    healthy_deep<<<sms, 256, much>>>((uint4 *)to, (uint4 *)from);
    healthy_host_read<<<32, 256>>>(to, host);
    healthy_host_write<<<32, 256>>>(host, from);
    healthy_tiny<<<1, 32>>>(to);
}

int main(void) {
    float *to = NULL, *from = NULL, *host = NULL;
    int sms = 0;
    cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0);
    cudaMalloc(&to, BYTES);
    cudaMalloc(&from, BYTES);
    cudaMallocHost(&host, HOST_BYTES);
    cudaMemset(from, 1, BYTES);
    /* A live run puts this above the header. The lone quote is there to mislead a reader. */
    printf("faults, on %d multiprocessors: \"%s\n", sms, EITHER("as built", "cured"));
    launch_twins(to, from, sms);
    if (EITHER(true, false)) {
        launch_singles(to, from, host, sms);
    }
    for (int i = 0; i < 2; i++) {
        healthy_repeated<uint4, 2><<<sms * 16, 256>>>((uint4 *)to, (uint4 *)from);
    }
    cudaDeviceSynchronize();
    cudaError_t error = cudaGetLastError();
    if (error != cudaSuccess) {
        fprintf(stderr, "faults: %s\n", cudaGetErrorString(error));
    }
    return error != cudaSuccess;
}
