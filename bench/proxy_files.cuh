/* Gets from a cached file and puts to it: by kernels, and by the host on `staged`. */
#ifndef BENCH_PROXY_FILES_CUH
#define BENCH_PROXY_FILES_CUH

#include "proxy_rig.cuh"

#include <fcntl.h>

constexpr uint64_t PINNED_SIZE = 128 * MIB;

/* Which piece of the file each piece of the buffer stands for. No two stand for the same. */
struct layout {
    uint64_t piece;
    uint64_t pieces; /* in the file; a power of two */
    bool shuffled;
    uint64_t shuffle; /* each sample has its own, so that none finds its pieces in a CPU cache */
};

struct shelf {
    launcher on;
    uint64_t *buffer; /* on the GPU, as large as the file */
    unsigned seed;    /* of the latest put; the file starts with 0 */
};

static __host__ __device__ uint64_t offset_of(layout order, uint64_t index) {
    for (int round = 0; order.shuffled && round < 3; round++) {
        index = ((index * 0x9E3779B1) + order.shuffle) & (order.pieces - 1);
        index ^= index >> 5;
    }
    return index * order.piece;
}

/* With a mailbox it compares, and without one it fills. */
static __global__ void pattern_kernel(uint64_t *buffer, layout order, uint64_t count, unsigned seed,
                                      mailbox *mail) {
    uint64_t words = order.piece / 8;
    bool wrong = false;
    for (uint64_t index = blockIdx.x; index < count; index += gridDim.x) {
        uint64_t first = offset_of(order, index) / 8;
        for (uint64_t i = threadIdx.x; i < words; i += blockDim.x) {
            if (mail) {
                wrong |= buffer[(index * words) + i] != noise(first + i, seed);
            } else {
                buffer[(index * words) + i] = noise(first + i, seed);
            }
        }
    }
    if (wrong) {
        mail->wrong = 1;
    }
}

static void fill(const shelf &s, layout order, uint64_t count, unsigned seed) {
    gpu_seconds(s.on, nullptr, [&] {
        pattern_kernel<<<2048, 256, 0, s.on.stream>>>(s.buffer, order, count, seed, nullptr);
    });
}

static void spoil(const shelf &s, layout order, uint64_t count) {
    fill(s, order, count, 0xDEAD);
}

static bool holds(const shelf &s, layout order, uint64_t count, unsigned seed) {
    gpu_seconds(s.on, nullptr, [&] {
        pattern_kernel<<<2048, 256, 0, s.on.stream>>>(s.buffer, order, count, seed, s.on.mail);
    });
    return !s.on.mail->wrong;
}

static layout layout_of(uint64_t piece, bool shuffled = true) {
    return {piece, flags.size / piece, shuffled, 0};
}

template <ww_scope scope, bool is_put>
static __global__ void __launch_bounds__(1024)
    file_kernel(ww_pe pe, char *buffer, ww_endpoint file, layout order, uint64_t count,
                mailbox *mail) {
    unsigned per_block = scope == WW_WARP ? blockDim.x / 32 : 1;
    unsigned group = (blockIdx.x * per_block) + (scope == WW_WARP ? threadIdx.x / 32 : 0);
    for (uint64_t i = group; i < count; i += (uint64_t)gridDim.x * per_block) {
        char *mine = buffer + (i * order.piece);
        ww_address there = {file, offset_of(order, i)};
        if (!succeeded(is_put ? ww_put<scope>(pe, there, mine, order.piece)
                              : ww_get<scope>(pe, mine, there, order.piece),
                       mail)) {
            return;
        }
    }
}

static double move_on_host(const shelf &s, ww_context *context, ww_endpoint file, layout order,
                           uint64_t count, bool is_put) {
    std::vector<ww_range> ranges(order.shuffled ? count : 1);
    for (uint64_t i = 0; i < ranges.size(); i++) {
        ranges[i] = {(char *)s.buffer + (i * order.piece),
                     {file, offset_of(order, i)},
                     order.shuffled ? order.piece : count * order.piece};
    }
    ww_io_options options = WW_OPTIONS(ww_io_options);
    options.via = "staged";
    return host_seconds([&] {
        CHECK((is_put ? ww_put_ranges : ww_get_ranges)(context, ranges.data(), ranges.size(),
                                                       &options));
    });
}

/* A put has new bytes each time, and the host reads them back. */
template <typename Move>
static sample sample_of(shelf &s, ww_context *context, ww_endpoint file, layout &order,
                        uint64_t count, bool is_put, const Move &move) {
    order.shuffle++;
    unsigned seed = is_put ? ++s.seed : 0;
    if (is_put) {
        fill(s, order, count, seed);
    } else {
        spoil(s, order, count);
    }
    double seconds = move();
    if (is_put) {
        spoil(s, order, count);
        move_on_host(s, context, file, order, count, false);
    }
    return {seconds, holds(s, order, count, seed)};
}

static std::string file_case(bool is_put, uint64_t piece, const char *issuer) {
    return std::string(is_put ? "file put, " : "file get, ") + (piece == MIB ? "1 MiB" : "4 KiB") +
           ", " + issuer;
}

template <ww_scope scope, bool is_put>
static void time_file_kernels(shelf &s, const loner &alone, ww_endpoint file, uint64_t threads) {
    layout order = layout_of(scope == WW_WARP ? 4 * KIB : MIB);
    for (grid shape : scope == WW_WARP ? flags.small_grids : flags.large_grids) {
        auto run = [&](uint64_t count) {
            return sample_of(s, alone.context, file, order, count, is_put, [&] {
                return gpu_seconds(s.on, alone.heap, [&] {
                    file_kernel<scope, is_put><<<shape.blocks, shape.threads, 0, s.on.stream>>>(
                        ww_heap_pe(alone.heap), (char *)s.buffer, file, order, count, s.on.mail);
                });
            });
        };
        uint64_t groups = (uint64_t)shape.blocks * (scope == WW_WARP ? shape.threads / 32 : 1);
        measure_fitted(file_case(is_put, order.piece, "kernel"),
                       shape_of(shape) + ", " + std::to_string(threads) + " host threads",
                       order.piece, groups, order.pieces, run);
    }
}

template <bool is_put> static void time_kernels(shelf &s) {
    for (uint64_t threads : flags.threads) {
        loner alone = make_loner(threads);
        ww_endpoint file = 0;
        CHECK(ww_file_open(&file, alone.context, flags.file.c_str(),
                           is_put ? WW_ACCESS_WRITE : WW_ACCESS_READ));
        time_file_kernels<WW_WARP, is_put>(s, alone, file, threads);
        time_file_kernels<WW_BLOCK, is_put>(s, alone, file, threads);
        destroy(alone);
    }
}

/* Large pieces go as one range, which is the host's best case. */
static void time_host(shelf &s, bool is_put, uint64_t threads, uint64_t chunk_size) {
    ww_context_options options = WW_OPTIONS(ww_context_options);
    options.device = "cuda:0";
    options.threads = threads;
    options.chunk_size = chunk_size;
    ww_context *context = nullptr;
    ww_endpoint file = 0;
    CHECK(ww_context_create(&context, &options));
    CHECK(ww_file_open(&file, context, flags.file.c_str(),
                       is_put ? WW_ACCESS_WRITE : WW_ACCESS_READ));
    std::string shape = std::to_string(threads) + " host threads, " +
                        (chunk_size ? std::to_string(chunk_size / KIB) + " KiB" : "default") +
                        " chunks";
    for (layout order : {layout_of(MIB, false), layout_of(4 * KIB)}) {
        if (!order.shuffled || !chunk_size) {
            measure_fitted(file_case(is_put, order.piece, "host"), shape, order.piece,
                           16 * MIB / order.piece, order.pieces, [&](uint64_t count) {
                               return sample_of(s, context, file, order, count, is_put, [&] {
                                   return move_on_host(s, context, file, order, count, is_put);
                               });
                           });
        }
    }
    ww_context_destroy(context);
}

static void time_pinned_copies(const shelf &s, char *pinned) {
    layout order = layout_of(MIB, false);
    uint64_t count = PINNED_SIZE / MIB;
    auto copy = [&](void *to, const void *from) {
        return gpu_seconds(s.on, nullptr, [&] {
            CHECK(cudaMemcpyAsync(to, from, PINNED_SIZE, cudaMemcpyDefault, s.on.stream));
        });
    };
    unsigned seed = 0;
    for (bool to_gpu : {true, false}) {
        measure(to_gpu ? "pinned copy to the GPU" : "pinned copy from the GPU", "", MIB, count,
                [&](uint64_t) {
                    fill(s, order, count, ++seed);
                    double out = copy(pinned, s.buffer);
                    spoil(s, order, count);
                    double in = copy(s.buffer, pinned);
                    return sample{to_gpu ? in : out, holds(s, order, count, seed)};
                });
    }
}

/* It is flushed, so that no write-back runs beside the gets. */
static void generate_file(const shelf &s, char *pinned) {
    const char *path = flags.file.c_str();
    int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    require(file >= 0, path, strerror(errno));
    fill(s, layout_of(MIB, false), flags.size / MIB, 0);
    for (uint64_t offset = 0; offset < flags.size; offset += PINNED_SIZE) {
        CHECK(cudaMemcpy(pinned, (char *)s.buffer + offset, PINNED_SIZE, cudaMemcpyDefault));
        require(write(file, pinned, PINNED_SIZE) == PINNED_SIZE, path,
                "cannot be written; is there room for it?");
    }
    require(fdatasync(file) == 0 && close(file) == 0, path, "cannot be flushed");
}

static void run_files() {
    require(flags.size >= PINNED_SIZE && (flags.size & (flags.size - 1)) == 0, "the file's size",
            "give a power of two, from 128 MiB up");
    shelf s = {make_launcher(), nullptr, 0};
    char *pinned = nullptr;
    CHECK(cudaMalloc(&s.buffer, flags.size));
    CHECK(cudaMallocHost(&pinned, PINNED_SIZE));
    generate_file(s, pinned);
    time_pinned_copies(s, pinned);
    for (uint64_t threads : flags.threads) {
        for (uint64_t chunk_size : {uint64_t{0}, 512 * KIB, MIB, 4 * MIB}) {
            time_host(s, false, threads, chunk_size);
        }
    }
    time_kernels<false>(s);
    /* These overwrite what the gets expect. */
    for (uint64_t threads : flags.threads) {
        time_host(s, true, threads, 0);
    }
    time_kernels<true>(s);
}

#endif
