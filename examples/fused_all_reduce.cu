/* y = relu(W x), with W's columns split among the PEs as in a tensor-parallel layer. Each block
 * multiplies its rows, all-reduces them on its own lane and applies the activation, in one kernel.
 *   nvcc -std=c++17 fused_all_reduce.cu $(pkg-config --cflags --libs warpway) && mpirun -n 4 a.out
 */
#include "job.cuh"

#include <vector>

/* Blocks wait for their counterparts, so few enough that those of all PEs fit on one GPU. */
constexpr int BLOCKS = 16;
constexpr int THREADS = 256;
constexpr int ROWS = BLOCKS * THREADS;
constexpr int COLUMNS = 512; /* on each PE */
static_assert(BLOCKS <= WW_LANES);

/* Small whole numbers, so that sums are exact in any order. */
static __host__ __device__ float dot(int row, int first_column, int columns) {
    float sum = 0;
    for (int column = first_column; column < first_column + columns; column++) {
        int weight = (int)((row + 1U) * (column + 3U) * 2654435761U >> 28) - 8;
        int x = (column % 7) - 3;
        sum += (float)(weight * x);
    }
    return sum;
}

static __global__ void __launch_bounds__(THREADS) layer(ww_pe pe, float *y) {
    float *rows = y + ((size_t)blockIdx.x * THREADS);
    rows[threadIdx.x] =
        dot((int)((blockIdx.x * THREADS) + threadIdx.x), pe.number * COLUMNS, COLUMNS);
    if (ww_all_reduce<WW_BLOCK>(pe, WW_TEAM_WORLD, rows, rows, THREADS, WW_DTYPE_F32, WW_SUM,
                                blockIdx.x) == WW_OK) {
        rows[threadIdx.x] = fmaxf(rows[threadIdx.x], 0);
    }
}

int main() {
    job job;
    auto *y = job.symmetric<float>(ROWS);
    layer<<<BLOCKS, THREADS, 0, job.stream>>>(job.pe, y);
    std::vector<float> seen(ROWS);
    job.finish(seen.data(), y, ROWS);
    for (int row = 0; row < ROWS; row++) {
        require(seen[row] == fmaxf(dot(row, 0, job.pe.count * COLUMNS), 0), "a row is wrong");
    }
    printf("PE %d of %d has all %d rows\n", job.pe.number, job.pe.count, ROWS);
    return 0;
}
