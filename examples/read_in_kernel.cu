/* A kernel gathers rows of a file, as an embedding lookup would: each warp reads the row that it is
 * given into shared memory and sums its bytes, with no call of the host's between.
 *   nvcc -std=c++17 read_in_kernel.cu $(pkg-config --cflags --libs warpway) && a.out FILE ROW... */
#include "job.cuh"

#include <vector>

constexpr unsigned ROW_SIZE = 4096;
constexpr unsigned WARPS = 4; /* in a block */

static __global__ void sum_rows(ww_pe pe, ww_endpoint file, const uint64_t *rows, unsigned *sums,
                                size_t count) {
    __shared__ alignas(16) unsigned char buffers[WARPS][ROW_SIZE];
    unsigned char *row = buffers[threadIdx.x / 32];
    size_t index = ((size_t)blockIdx.x * WARPS) + (threadIdx.x / 32);
    /* If the file ends too soon this fails, and the host has the reason. */
    if (index >= count ||
        ww_get<WW_WARP>(pe, row, {file, rows[index] * ROW_SIZE}, ROW_SIZE) != WW_OK) {
        return;
    }
    unsigned sum = 0;
    for (unsigned i = threadIdx.x % 32; i < ROW_SIZE; i += 32) {
        sum += row[i];
    }
    atomicAdd(&sums[index], sum);
}

int main(int argc, char **argv) {
    require(argc > 2, "usage: read_in_kernel FILE ROW...");
    std::vector<uint64_t> wanted;
    for (int i = 2; i < argc; i++) {
        wanted.push_back(strtoull(argv[i], nullptr, 10));
    }
    size_t count = wanted.size();

    job job;
    ww_endpoint file = 0;
    check(ww_file_open(&file, job.context, argv[1], WW_ACCESS_READ));
    check(ww_heap_serve_files(job.heap));
    auto *rows = job.symmetric<uint64_t>(count);
    auto *sums = job.symmetric<unsigned>(count);
    check_cuda(cudaMemcpyAsync(rows, wanted.data(), count * sizeof *rows, cudaMemcpyHostToDevice,
                               job.stream));
    unsigned blocks = (count + WARPS - 1) / WARPS;
    sum_rows<<<blocks, WARPS * 32, 0, job.stream>>>(job.pe, file, rows, sums, count);

    std::vector<unsigned> seen(count);
    job.finish(seen.data(), sums, count);
    for (size_t i = 0; i < count; i++) {
        printf("row %s: %u\n", argv[i + 2], seen[i]);
    }
    return 0;
}
