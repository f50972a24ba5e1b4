/* What the parts of proxy_bench.cu share: flags, timing and the rows they print. */
#ifndef BENCH_PROXY_RIG_CUH
#define BENCH_PROXY_RIG_CUH

#include <warpway/device.cuh>
#include <warpway/warpway.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <string>
#include <unistd.h>
#include <vector>

constexpr uint64_t KIB = 1024;
constexpr uint64_t MIB = KIB * KIB;
constexpr int SAMPLES = 3;

struct grid {
    unsigned blocks;
    unsigned threads;
};

/* proxy.py has the defaults and the help. */
struct settings {
    std::vector<uint64_t> threads;
    std::vector<grid> small_grids;
    std::vector<grid> large_grids;
    std::string file;
    std::string device;
    bool forks;
    uint64_t size;
    double sample_seconds;
};

static settings flags;
static bool all_verified = true;

/* Other threads may be deep in CUDA or the library, so nothing is unwound. */
static void require(bool good, const char *what, const char *complaint) {
    if (!good) {
        fprintf(stderr, "proxy-bench: %s: %s\n", what, complaint);
        _exit(1);
    }
}

static void check(cudaError_t error, const char *call) {
    require(error == cudaSuccess, call, cudaGetErrorString(error));
}

static void check(ww_status status, const char *call) {
    require(status == WW_OK, call, ww_error_message());
}

#define CHECK(call) check(call, #call)

static __host__ __device__ uint64_t noise(uint64_t index, unsigned seed) {
    uint64_t bits = (index + ((uint64_t)seed << 40) + 1) * 0x9E3779B97F4A7C15;
    bits = (bits ^ bits >> 29) * 0xBF58476D1CE4E5B9;
    return bits ^ bits >> 32;
}

static std::string shape_of(grid shape) {
    return std::to_string(shape.blocks) + " x " + std::to_string(shape.threads) + " threads";
}

static void announce(const ww_context *context, const ww_heap *heap) {
    const char *network = ww_heap_network(heap);
    printf(R"({"library": "Warpway %s", "gpu": "%s%s%s"})"
           "\n",
           ww_version(), ww_context_description(context), network ? ", " : "",
           network ? network : "");
    fflush(stdout);
}

static double now() {
    return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch())
        .count();
}

template <typename Work> static double host_seconds(const Work &work) {
    double start = now();
    work();
    return now() - start;
}

/* What kernels tell the host, in pinned memory. */
struct mailbox {
    ww_status failure;
    unsigned long long wrong;
};

/* A stream whose host thread sleeps while it waits, and so leaves the cores to the proxy. */
struct launcher {
    cudaStream_t stream;
    cudaEvent_t start;
    cudaEvent_t end;
    mailbox *mail;
};

static launcher make_launcher() {
    launcher made = {};
    CHECK(cudaStreamCreateWithFlags(&made.stream, cudaStreamNonBlocking));
    CHECK(cudaEventCreate(&made.start));
    CHECK(cudaEventCreateWithFlags(&made.end, cudaEventBlockingSync));
    CHECK(cudaMallocHost(&made.mail, sizeof(mailbox)));
    return made;
}

static __device__ bool succeeded(ww_status status, mailbox *mail) {
    if (status != WW_OK) {
        mail->failure = status;
    }
    return status == WW_OK;
}

/* `heap` may be NULL. Afterwards the mailbox says whether the work found something wrong. */
template <typename Work>
static double gpu_seconds(const launcher &on, ww_heap *heap, const Work &work) {
    *on.mail = {};
    CHECK(cudaEventRecord(on.start, on.stream));
    work();
    CHECK(cudaGetLastError());
    CHECK(cudaEventRecord(on.end, on.stream));
    CHECK(cudaEventSynchronize(on.end));
    if (heap) {
        CHECK(ww_heap_check(heap));
    }
    require(on.mail->failure == WW_OK, "a kernel's call returned the ww_status",
            std::to_string(on.mail->failure).c_str());
    float milliseconds = 0;
    CHECK(cudaEventElapsedTime(&milliseconds, on.start, on.end));
    return milliseconds / 1e3;
}

struct sample {
    double seconds;
    bool verified;
};

/* Prints the median time of one of `count` operations. */
template <typename Run>
static void measure(const std::string &name, const std::string &shape, uint64_t bytes,
                    uint64_t count, const Run &run, bool prints = true) {
    double seconds[SAMPLES];
    bool verified = true;
    for (double &time : seconds) {
        sample taken = run(count);
        time = taken.seconds;
        verified &= taken.verified;
    }
    std::sort(seconds, seconds + SAMPLES);
    if (prints) {
        all_verified &= verified;
        printf(R"({"case": "%s", "shape": "%s", "bytes": %lu, "count": %lu, "seconds": %.6g, )"
               R"("verified": %s})"
               "\n",
               name.c_str(), shape.c_str(), bytes, count, seconds[SAMPLES / 2] / (double)count,
               verified ? "true" : "false");
        fflush(stdout);
    }
}

/* Warms up, and finds the multiple of `step` operations that takes a sample's time. */
template <typename Run>
static uint64_t fitting_count(uint64_t step, uint64_t most, const Run &run) {
    uint64_t count = std::min(step, most);
    run(count);
    for (;;) {
        double seconds = run(count).seconds;
        double factor = std::clamp(flags.sample_seconds / seconds, 1.0, 8.0);
        uint64_t next = std::min((uint64_t)((double)count * factor) / step * step, most);
        if (factor < 8 || next == most || next < count) {
            return std::max(next, count);
        }
        count = next;
    }
}

template <typename Run>
static void measure_fitted(const std::string &name, const std::string &shape, uint64_t bytes,
                           uint64_t step, uint64_t most, const Run &run) {
    measure(name, shape, bytes, fitting_count(step, most, run), run);
}

/* A job of one PE, whose proxy serves files with so many threads. */
struct loner {
    ww_context *context;
    ww_heap *heap;
};

static loner make_loner(uint64_t threads) {
    ww_context_options options = WW_OPTIONS(ww_context_options);
    options.device = "cuda:0";
    options.threads = threads;
    options.heap_size = 2 * MIB;
    options.heap_teams = 2;
    loner made = {};
    CHECK(ww_context_create(&made.context, &options));
    CHECK(ww_heap_create(&made.heap, made.context, nullptr));
    CHECK(ww_heap_serve_files(made.heap));
    announce(made.context, made.heap);
    return made;
}

static void destroy(const loner &alone) {
    ww_heap_destroy(alone.heap);
    ww_context_destroy(alone.context);
}

#endif
