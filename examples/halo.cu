/* A five-point stencil on a torus that is split among a 2-D grid of PEs. Before each step, a PE
 * puts its four edges into its neighbours' halos as tiles, and signals them.
 *
 *   nvcc -std=c++17 halo.cu $(pkg-config --cflags --libs warpway) && mpirun -n 4 a.out */
#include "job.cuh"

#include <vector>

constexpr int SIDE = 64; /* of a PE's cells, which its halo surrounds */
constexpr int PITCH = SIDE + 2;
constexpr int AREA = PITCH * PITCH;
constexpr int STEPS = 10;

namespace {
struct edge {
    int down, right; /* where the neighbour is */
    int from, to;    /* the first cell here, and in its halo */
};
} // namespace

/* Any rule would do. With integers the host's answer matches exactly. */
static __host__ __device__ unsigned rule(unsigned cell, unsigned up, unsigned down, unsigned left,
                                         unsigned right) {
    return cell + (3 * up) + (5 * down) + (7 * left) + (11 * right);
}

static __host__ __device__ unsigned first_value(int row, int column) {
    return (row * 40503U) ^ (column * 2654435761U);
}

/* The steps alternate between two planes. A neighbour can be only one step ahead, so it never
 * writes the halo that this PE is reading. */
static __global__ void __launch_bounds__(512)
    run(ww_pe pe, int across, unsigned *planes, uint64_t *steps_sent) {
    const edge edges[4] = {{-1, 0, PITCH + 1, ((SIDE + 1) * PITCH) + 1},
                           {1, 0, (SIDE * PITCH) + 1, 1},
                           {0, -1, PITCH + 1, PITCH + SIDE + 1},
                           {0, 1, PITCH + SIDE, PITCH}};
    int rows = pe.count / across;
    int row = pe.number / across;
    int column = pe.number % across;
    auto neighbour = [&](const edge &e) {
        return ((row + e.down + rows) % rows * across) + ((column + e.right + across) % across);
    };
    for (int i = (int)threadIdx.x; i < SIDE * SIDE; i += (int)blockDim.x) {
        planes[((i / SIDE + 1) * PITCH) + (i % SIDE) + 1] =
            first_value((row * SIDE) + (i / SIDE), (column * SIDE) + (i % SIDE));
    }
    for (uint64_t step = 0; step < STEPS; step++) {
        unsigned *now = planes + (step % 2 * AREA);
        unsigned *then = planes + ((step + 1) % 2 * AREA);
        for (int side = 0; side < 4; side++) {
            const edge &e = edges[side];
            uint64_t height = e.down ? 1 : SIDE;
            ww_tile tile = {height, SIDE / height * sizeof *now, PITCH * sizeof *now,
                            PITCH * sizeof *now};
            ww_put_tile<WW_BLOCK>(pe, ww_at(pe, now + e.to, neighbour(e)), now + e.from, tile);
            ww_fence<WW_BLOCK>(pe);
            ww_send_signal<WW_BLOCK>(
                pe, {ww_at(pe, steps_sent + side, neighbour(e)), WW_ATOMIC_SET, step + 1});
        }
        for (int side = 0; side < 4; side++) {
            int sender = neighbour(edges[side ^ 1]);
            if (ww_wait_until<WW_BLOCK>(pe, steps_sent + side, WW_GT, step, sender) != WW_OK) {
                return; /* the host has the reason */
            }
        }
        for (int i = (int)threadIdx.x; i < SIDE * SIDE; i += (int)blockDim.x) {
            int at = ((i / SIDE + 1) * PITCH) + (i % SIDE) + 1;
            then[at] = rule(now[at], now[at - PITCH], now[at + PITCH], now[at - 1], now[at + 1]);
        }
    }
}

static std::vector<unsigned> whole_torus(int height, int width) {
    std::vector<unsigned> now((size_t)height * width);
    std::vector<unsigned> then(now.size());
    auto at = [&](int i, int j) {
        return now[((i + height) % height * width) + ((j + width) % width)];
    };
    for (int step = -1; step < STEPS; step++, now.swap(then)) {
        for (int i = 0; i < height; i++) {
            for (int j = 0; j < width; j++) {
                then[(i * width) + j] = step < 0 ? first_value(i, j)
                                                 : rule(at(i, j), at(i - 1, j), at(i + 1, j),
                                                        at(i, j - 1), at(i, j + 1));
            }
        }
    }
    return now;
}

int main() {
    job job;
    int across = 1; /* the squarest grid */
    for (int i = 2; i * i <= job.pe.count; i++) {
        across = job.pe.count % i ? across : i;
    }
    auto *planes = job.symmetric<unsigned>(size_t{2} * AREA);
    auto *steps_sent = job.symmetric<uint64_t>(4);
    run<<<1, 512, 0, job.stream>>>(job.pe, across, planes, steps_sent);
    std::vector<unsigned> mine(AREA);
    job.finish(mine.data(), planes + (STEPS % 2 ? AREA : 0), AREA);

    std::vector<unsigned> expected = whole_torus(job.pe.count / across * SIDE, across * SIDE);
    for (int i = 0; i < SIDE * SIDE; i++) {
        int row = (job.pe.number / across * SIDE) + (i / SIDE);
        int column = (job.pe.number % across * SIDE) + (i % SIDE);
        require(mine[((i / SIDE + 1) * PITCH) + (i % SIDE) + 1] ==
                    expected[(row * across * SIDE) + column],
                "a cell is wrong");
    }
    printf("PE %d of %d matches the host after %d steps\n", job.pe.number, job.pe.count, STEPS);
    return 0;
}
