/* One benchmark in NVSHMEM's names, for Warpway and, with -DWITH_NVSHMEM, for NVSHMEM. heap.py
 * builds and runs it. Every PE uses the first GPU. PE 0 prints a line of JSON for each measurement,
 * as it is made. Set-up is not timed.
 *   heap-bench [--fork PES] [copy] [signal] [all-reduce]
 * Without --fork, the PEs are those of the launcher. */
#ifdef WITH_NVSHMEM
#include <nvshmem.h>
#include <nvshmemx.h>
#else
#include <warpway/nvshmem.h>
#endif

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <string>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#if !defined WITH_NVSHMEM || NVSHMEM_VENDOR_VERSION >= 30800
#define HAS_TMA
#endif
#if defined WITH_NVSHMEM && NVSHMEM_VENDOR_VERSION < 30900
#define nvshmemx_quiet_block nvshmem_quiet
#endif

constexpr size_t MIB = size_t{1} << 20;
constexpr size_t BUFFER_SIZE = 512 * MIB; /* ten times an H100's L2 */
constexpr int SAMPLES = 5;                /* after one more that warms up */
constexpr uint64_t ROUND_TRIPS = 2000;
/* A word's latency depends on which part of L2 holds it, so the figure is a mean over many places.
 */
constexpr size_t BALLS = 64;
constexpr size_t BALL_SPACING = 4096 + 256;

namespace {

/* Any bits; or, with `addends`, the sum of that many PEs' floats, which are whole and small so that
 * the sum is exact in any order. */
struct pattern {
    unsigned seed;
    unsigned addends;
};

struct words {
    uint64_t copies_done;
    unsigned long long wrong;
    int good;
    int all_good;
};

struct rig {
    int pe;
    int pe_count;
    cudaDeviceProp gpu;
    cudaStream_t stream;
    cudaEvent_t events[SAMPLES + 1];
    char *source; /* these three are symmetric */
    char *destination;
    words *shared;
    bool failed;
};

} // namespace

static void require(bool good, const char *what, const char *complaint) {
    if (!good) {
        fprintf(stderr, "heap-bench: %s: %s\n", what, complaint);
        exit(1);
    }
}

static void check(cudaError_t error, const char *call) {
    require(error == cudaSuccess, call, cudaGetErrorString(error));
}

#define CHECK(call) check(call, #call)

/* Data. */

static __device__ uint32_t noise(size_t index, unsigned seed) {
    uint64_t bits = (index + ((uint64_t)seed << 40) + 1) * 0x9E3779B97F4A7C15;
    return (uint32_t)((bits ^ bits >> 29) * 0xBF58476D1CE4E5B9 >> 32);
}

static __device__ uint32_t word_at(pattern data, size_t index) {
    uint32_t sum = 0;
    for (unsigned i = 0; i < data.addends; i++) {
        sum += noise(index, data.seed + i) >> 16;
    }
    return data.addends ? __float_as_uint((float)sum) : noise(index, data.seed);
}

static __global__ void fill_kernel(uint32_t *memory, size_t count, pattern data) {
    size_t stride = (size_t)gridDim.x * blockDim.x;
    for (size_t i = ((size_t)blockIdx.x * blockDim.x) + threadIdx.x; i < count; i += stride) {
        memory[i] = word_at(data, i);
    }
}

static __global__ void compare_kernel(unsigned long long *wrong, const uint32_t *memory,
                                      size_t count, pattern data) {
    size_t stride = (size_t)gridDim.x * blockDim.x;
    unsigned long long mine = 0;
    for (size_t i = ((size_t)blockIdx.x * blockDim.x) + threadIdx.x; i < count; i += stride) {
        mine += memory[i] != word_at(data, i);
    }
    if (mine) {
        atomicAdd(wrong, mine);
    }
}

template <typename T> static T peek(const rig &r, const T *word) {
    T value;
    CHECK(cudaMemcpyAsync(&value, word, sizeof value, cudaMemcpyDefault, r.stream));
    CHECK(cudaStreamSynchronize(r.stream));
    return value;
}

template <typename T> static void poke(const rig &r, T *word, T value) {
    CHECK(cudaMemcpyAsync(word, &value, sizeof value, cudaMemcpyDefault, r.stream));
    CHECK(cudaStreamSynchronize(r.stream));
}

static void fill(const rig &r, void *memory, size_t size, pattern data) {
    fill_kernel<<<2048, 512, 0, r.stream>>>((uint32_t *)memory, size / 4, data);
    CHECK(cudaGetLastError());
    CHECK(cudaStreamSynchronize(r.stream));
}

static void spoil(const rig &r, void *memory, size_t size) {
    fill(r, memory, size, {0xDEAD, 0});
}

static bool holds(rig &r, const void *memory, size_t size, pattern data) {
    poke(r, &r.shared->wrong, 0ULL);
    compare_kernel<<<2048, 512, 0, r.stream>>>(&r.shared->wrong, (const uint32_t *)memory, size / 4,
                                               data);
    CHECK(cudaGetLastError());
    unsigned long long wrong = peek(r, &r.shared->wrong);
    if (wrong) {
        fprintf(stderr, "heap-bench: PE %d found %llu of %zu words wrong\n", r.pe, wrong, size / 4);
        r.failed = true;
    }
    return wrong == 0;
}

static bool holds_everywhere(const rig &r, bool good) {
    poke(r, &r.shared->good, (int)good);
    poke(r, &r.shared->all_good, 0);
    nvshmem_barrier_all();
    nvshmem_int_sum_reduce(NVSHMEM_TEAM_WORLD, &r.shared->all_good, &r.shared->good, 1);
    return peek(r, &r.shared->all_good) == r.pe_count;
}

/* Timing. The samples are queued back to back, so that the GPU waits for the host only where the
 * host is the slower. */

template <typename Work> static double median_seconds(const rig &r, const Work &work) {
    for (int sample = 0; sample <= SAMPLES; sample++) {
        work(sample);
        CHECK(cudaGetLastError());
        CHECK(cudaEventRecord(r.events[sample], r.stream));
    }
    CHECK(cudaStreamSynchronize(r.stream));
    float milliseconds[SAMPLES];
    for (int i = 0; i < SAMPLES; i++) {
        CHECK(cudaEventElapsedTime(&milliseconds[i], r.events[i], r.events[i + 1]));
    }
    std::sort(milliseconds, milliseconds + SAMPLES);
    return milliseconds[SAMPLES / 2] / 1e3;
}

static void report(rig &r, const std::string &name, const char *shape, size_t size, double seconds,
                   bool verified) {
    r.failed |= !verified;
    if (r.pe == 0) {
        printf(R"({"case": "%s", "shape": "%s", "bytes": %zu, "seconds": %.6g, "verified": %s})"
               "\n",
               name.c_str(), shape, size, seconds, verified ? "true" : "false");
        fflush(stdout);
    }
}

/* Puts and gets, between PE 0 and PE 1. */

template <bool is_put>
static __global__ void __launch_bounds__(1024, 1)
    move_kernel(char *destination, const char *source, size_t size, size_t piece, int donation,
                bool nbi) {
    size_t start = blockIdx.x * piece;
    if (start >= size) {
        return;
    }
    size = size - start < piece ? size - start : piece;
#ifdef HAS_TMA
    extern __shared__ __align__(128) char donated[];
    if (donation) {
        nvshmemx_give_smem(donated, donation);
    }
#endif
    if (is_put && nbi) {
        nvshmemx_putmem_nbi_block(destination + start, source + start, size, 1);
    } else if (is_put) {
        nvshmemx_putmem_block(destination + start, source + start, size, 1);
    } else if (nbi) {
        nvshmemx_getmem_nbi_block(destination + start, source + start, size, 1);
    } else {
        nvshmemx_getmem_block(destination + start, source + start, size, 1);
    }
    if (nbi) {
        nvshmemx_quiet_block();
    }
#ifdef HAS_TMA
    if (donation) {
        nvshmemx_release_smem();
    }
#endif
}

static std::vector<int> donations(const rig &r) {
    std::vector<int> sizes = {0};
#ifdef HAS_TMA
    for (int size : {nvshmemx_ask_smem(NVSHMEMX_SMEM_MINIMUM),
                     nvshmemx_ask_smem(NVSHMEMX_SMEM_RECOMMENDED), 200 << 10}) {
        if ((size_t)size + 1024 <= r.gpu.sharedMemPerBlockOptin) {
            sizes.push_back(size);
        }
    }
#else
    (void)r;
#endif
    return sizes;
}

/* Each sample takes the next `size` bytes of the buffers, so that none finds its data in L2. */
template <typename Move>
static void time_move(rig &r, const std::string &name, const char *shape, size_t size, int from,
                      int to, const Move &move) {
    void *landing = nvshmem_ptr(r.destination, to);
    require(landing != nullptr, "nvshmem_ptr", "PE 1 is not mapped");
    spoil(r, landing, BUFFER_SIZE);
    double seconds = median_seconds(r, [&](int sample) {
        size_t offset = sample * size % BUFFER_SIZE;
        move(r.destination + offset, r.source + offset);
    });
    size_t moved = std::min((SAMPLES + 1) * size, BUFFER_SIZE);
    report(r, name, shape, size, seconds, holds(r, landing, moved, {(unsigned)from, 0}));
}

static void time_grids(rig &r, bool is_put, const char *name, int blocks, size_t size) {
    auto *kernel = is_put ? move_kernel<true> : move_kernel<false>;
    size_t piece = ((size / blocks) + 1023) / 1024 * 1024;
    for (int donation : donations(r)) {
        CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, donation));
        for (int threads : {256, 512, 1024}) {
            for (bool nbi : {false, true}) {
                char shape[96];
                snprintf(shape, sizeof shape, "%d x %d threads, %d B donated%s", blocks, threads,
                         donation, nbi ? ", nbi" : "");
                time_move(r, std::string(is_put ? "put, " : "get, ") + name, shape, size, !is_put,
                          is_put, [&](char *to, const char *from) {
                              kernel<<<blocks, threads, donation, r.stream>>>(to, from, size, piece,
                                                                              donation, nbi);
                          });
            }
        }
    }
}

/* The ceiling of a block's put or get: it only stores, words that cost next to nothing to make. */
static __global__ void __launch_bounds__(1024, 1) store_kernel(uint4 *memory, unsigned count) {
    for (unsigned i = (blockIdx.x * count) + threadIdx.x; i < (blockIdx.x + 1) * count;
         i += blockDim.x) {
        memory[i] = make_uint4(i, ~i, i * 3, i * 5);
    }
}

static void time_stores(rig &r, const char *name, unsigned blocks) {
    unsigned count = 16 * MIB / sizeof(uint4);
    auto *memory = (uint4 *)r.destination;
    spoil(r, memory, 16 * MIB * blocks);
    double seconds =
        median_seconds(r, [&](int) { store_kernel<<<blocks, 1024, 0, r.stream>>>(memory, count); });
    std::vector<uint4> stored((size_t)blocks * count);
    CHECK(cudaMemcpy(stored.data(), memory, 16 * MIB * blocks, cudaMemcpyDefault));
    bool good = true;
    for (unsigned i = 0; i < stored.size(); i++) {
        good &=
            stored[i].x == i && stored[i].y == ~i && stored[i].z == i * 3 && stored[i].w == i * 5;
    }
    report(r, name, "", 16 * MIB * blocks, seconds, good);
}

static void time_copies(rig &r) {
    time_stores(r, "stores alone, 1 block", 1);
    time_stores(r, "stores alone, 8 blocks", 8);
    time_move(r, "device copy", "cudaMemcpyAsync", BUFFER_SIZE, 0, 0,
              [&](char *to, const char *from) {
                  CHECK(cudaMemcpyAsync(to, from, BUFFER_SIZE, cudaMemcpyDefault, r.stream));
              });
    for (bool is_put : {true, false}) {
        time_grids(r, is_put, "1 block", 1, 16 * MIB);
        time_grids(r, is_put, "8 blocks", 8, 128 * MIB);
        for (int blocks_per_sm : {1, 2, 4, 24}) {
            time_grids(r, is_put, "whole GPU", blocks_per_sm * r.gpu.multiProcessorCount,
                       BUFFER_SIZE);
        }
    }
    time_move(r, "put on a stream", "", BUFFER_SIZE, 0, 1, [&](char *to, const char *from) {
        nvshmemx_putmem_on_stream(to, from, BUFFER_SIZE, 1, r.stream);
    });
}

static void run_copies(rig &r) {
    fill(r, r.source, BUFFER_SIZE, {(unsigned)r.pe, 0});
    nvshmem_barrier_all();
    if (r.pe == 0) {
        time_copies(r);
        for (int pe = 0; pe < r.pe_count; pe++) {
            poke(r, (uint64_t *)nvshmem_ptr(&r.shared->copies_done, pe), uint64_t{1});
        }
    }
    /* The others wait on the host: a barrier's kernel would keep an SM from PE 0. */
    while (!peek(r, &r.shared->copies_done)) {
        usleep(20000);
    }
    /* PE 0 checked through a mapping. This shows that it was PE 1's memory. */
    if (r.pe == 1) {
        holds(r, r.destination, BUFFER_SIZE, {0, 0});
    }
    nvshmem_barrier_all();
}

/* Signals, between PE 0 and PE 1. */

static __global__ void rally_kernel(uint64_t *ball, uint64_t played, int pe) {
    for (uint64_t round = played + 1; round <= played + ROUND_TRIPS; round++) {
        if (pe == 1) {
            nvshmem_signal_wait_until(ball, NVSHMEM_CMP_EQ, round);
        }
        nvshmemx_signal_op(ball, round, NVSHMEM_SIGNAL_SET, 1 - pe);
        if (pe == 0) {
            nvshmem_signal_wait_until(ball, NVSHMEM_CMP_EQ, round);
        }
    }
}

static void run_signals(rig &r) {
    double seconds = 0;
    bool good = true;
    auto ball = [&](size_t index) { return (uint64_t *)(r.destination + (index * BALL_SPACING)); };
    CHECK(cudaMemsetAsync(r.destination, 0, BALLS * BALL_SPACING, r.stream));
    CHECK(cudaStreamSynchronize(r.stream));
    nvshmem_barrier_all();
    for (size_t index = 0; index < BALLS && r.pe < 2; index++) {
        seconds += median_seconds(r, [&](int sample) {
            rally_kernel<<<1, 1, 0, r.stream>>>(ball(index), sample * ROUND_TRIPS, r.pe);
        });
        good &= peek(r, ball(index)) == (SAMPLES + 1) * ROUND_TRIPS;
    }
    report(r, "signal round trip", "", 8, seconds / BALLS / ROUND_TRIPS, holds_everywhere(r, good));
}

/* All-reduce. */

static void run_all_reduces(rig &r) {
    unsigned seed = 0;
    for (size_t size = 1024; size <= 64 * MIB; size *= 4) {
        size_t calls = std::clamp<size_t>(16 * MIB / size, 2, 100);
        seed += r.pe_count;
        fill(r, r.source, size, {seed + r.pe, 1});
        spoil(r, r.destination, size);
        nvshmem_barrier_all();
        double seconds = median_seconds(r, [&](int) {
            for (size_t call = 0; call < calls; call++) {
                nvshmemx_float_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, (float *)r.destination,
                                                    (const float *)r.source, size / 4, r.stream);
            }
        });
        bool good = holds(r, r.destination, size, {seed, (unsigned)r.pe_count});
        report(r, "all-reduce", "", size, seconds / (double)calls, holds_everywhere(r, good));
    }
}

/* Start-up. */

/* Returns a PE's number in each child. The parent ends with the last child, or with the first that
 * fails, and takes the rest with it. */
static int fork_pes(int count) {
    for (int pe = 0; pe < count; pe++) {
        pid_t child = fork();
        require(child >= 0, "fork", strerror(errno));
        if (child == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            return pe;
        }
    }
    for (int status = 0; wait(&status) > 0;) {
        require(status == 0, "a PE failed",
                WIFSIGNALED(status) ? strsignal(WTERMSIG(status)) : "see above");
    }
    exit(0);
}

#ifdef WITH_NVSHMEM
static void start_forked(int count) {
    struct board {
        nvshmemx_uniqueid_t id;
        std::atomic<bool> posted;
    };
    auto *notice = (board *)mmap(nullptr, sizeof(board), PROT_READ | PROT_WRITE,
                                 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(notice != MAP_FAILED, "mmap", strerror(errno));
    int pe = fork_pes(count);
    CHECK(cudaSetDevice(0));
    if (pe == 0) {
        notice->id = NVSHMEMX_UNIQUEID_INITIALIZER;
        require(nvshmemx_get_uniqueid(&notice->id) == 0, "nvshmemx_get_uniqueid", "failed");
        notice->posted = true;
    }
    while (!notice->posted) {
        usleep(1000);
    }
    nvshmemx_init_attr_t attributes = NVSHMEMX_INIT_ATTR_INITIALIZER;
    nvshmemx_set_attr_uniqueid_args(pe, count, &notice->id, &attributes);
    nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attributes);
}
#else
static void start_forked(int count) {
    ww_heap_options options = WW_OPTIONS(ww_heap_options);
    ww_status status = ww_meeting_create(&options.meeting, count);
    require(status == WW_OK, "ww_meeting_create", ww_error_message());
    options.pe = fork_pes(count);
    CHECK(cudaSetDevice(0));
    ww_nvshmem_init(&options);
}
#endif

static void set_up(rig &r) {
    r.pe = nvshmem_my_pe();
    r.pe_count = nvshmem_n_pes();
    require(r.pe_count >= 2, "one PE is too few", "use --fork 2, or a launcher");
    CHECK(cudaGetDeviceProperties(&r.gpu, 0));
    CHECK(cudaStreamCreateWithFlags(&r.stream, cudaStreamNonBlocking));
    for (cudaEvent_t &event : r.events) {
        CHECK(cudaEventCreate(&event));
    }
    r.source = (char *)nvshmem_align(2 * MIB, BUFFER_SIZE);
    r.destination = (char *)nvshmem_align(2 * MIB, BUFFER_SIZE);
    r.shared = (words *)nvshmem_malloc(sizeof(words));
    require(r.source && r.destination && r.shared, "the heap is too small",
            "set NVSHMEM_SYMMETRIC_SIZE=1100M");
    poke(r, r.shared, words{});
    nvshmem_barrier_all();
    if (r.pe == 0) {
        char library[NVSHMEM_MAX_NAME_LEN];
        nvshmem_info_get_name(library);
        printf(R"({"library": "%s", "gpu": "%s", "pes": %d})"
               "\n",
               library, r.gpu.name, r.pe_count);
        fflush(stdout);
    }
}

int main(int argc, char **argv) {
    const char *usage = "heap-bench [--fork PES] [copy] [signal] [all-reduce]";
    std::vector<void (*)(rig &)> cases;
    long forked = 0;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--fork") == 0 && i + 1 < argc) {
            forked = strtol(argv[++i], nullptr, 10);
            require(forked >= 2 && forked <= 64, "--fork", "give from 2 to 64 PEs");
        } else if (strcmp(argv[i], "copy") == 0) {
            cases.push_back(run_copies);
        } else if (strcmp(argv[i], "signal") == 0) {
            cases.push_back(run_signals);
        } else {
            require(strcmp(argv[i], "all-reduce") == 0, "usage", usage);
            cases.push_back(run_all_reduces);
        }
    }
    if (forked) {
        start_forked((int)forked);
    } else {
        CHECK(cudaSetDevice(0));
        nvshmem_init();
    }
    rig r = {};
    set_up(r);
    for (auto *run : {run_copies, run_signals, run_all_reduces}) {
        if (cases.empty() || std::count(cases.begin(), cases.end(), run)) {
            run(r);
        }
    }
    nvshmem_free(r.shared);
    nvshmem_free(r.destination);
    nvshmem_free(r.source);
    nvshmem_finalize();
    return r.failed;
}
