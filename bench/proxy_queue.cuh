/* The queue alone: requests that move nothing, from a kernel to the proxy's own threads. No public
 * call posts those, so this part uses the private headers. */
#ifndef BENCH_PROXY_QUEUE_CUH
#define BENCH_PROXY_QUEUE_CUH

#include "proxy_rig.cuh"

#include <thread>

constexpr uint64_t MOST_DESCRIPTORS = uint64_t{1} << 26;
constexpr uint64_t BARE_DESCRIPTORS = uint64_t{1} << 22;
constexpr uint64_t MOST_TRIPS = 1 << 16;

enum reservation {
    BY_WARP,   /* the library's: one addition for 32 slots */
    BY_THREAD, /* 32 additions for 32 slots */
    ONE_SLOT   /* one addition for one slot, as a warp-scoped call makes it */
};

/* What the consumers have done since they started. */
struct tally {
    uint32_t count;
    uint64_t sum;
};

static __device__ wwi_request echo_of(uint64_t index) {
    wwi_request request = {};
    request.op = WWI_QUIET;
    request.operand = noise(index, 0);
    return request;
}

/* wwi_post, but for the addition. The compiler would merge a warp's additions to one address, and
 * cannot know that `zero` is. */
static __device__ ww_status post_alone(const ww_pe &pe, wwi_ring *ring, const wwi_request &request,
                                       unsigned zero) {
    uint64_t retired = wwi_load(&ring->retired, 8);
    uint64_t ticket = atomicAdd((unsigned long long *)&ring->ticket + (threadIdx.x & zero), 1);
    if (wwi_shortfall(ticket + 1, retired, WWI_RING_SLOTS, ring->units)) {
        WWI_TRY(wwi_await_retired(wwi_stored(&pe), ring, ticket + 1, WWI_RING_SLOTS, request.op));
    }
    wwi_publish(ring, ticket, &request);
    return WW_OK;
}

template <reservation way>
static __global__ void __launch_bounds__(1024)
    post_kernel(ww_pe pe, uint64_t count, unsigned zero, mailbox *mail) {
    wwi_state *state = wwi_state_of(&pe);
    unsigned thread = (blockIdx.x * blockDim.x) + threadIdx.x;
    wwi_ring *ring = &state->files[thread / 32 % state->file_rings];
    unsigned width = way == ONE_SLOT ? 32 : 1;
    if (thread % width != 0) {
        return;
    }
    for (uint64_t i = thread / width; i < count; i += gridDim.x * blockDim.x / width) {
        wwi_request request = echo_of(i);
        uint64_t ticket = 0;
        if (!succeeded(way == BY_THREAD ? post_alone(pe, ring, request, zero)
                                        : wwi_post(&ticket, wwi_stored(&pe), ring, &request),
                       mail)) {
            return;
        }
    }
}

static __global__ void drain_kernel(ww_pe pe, mailbox *mail) {
    wwi_state *state = wwi_state_of(&pe);
    if (blockIdx.x < state->file_rings) {
        succeeded(wwi_flush(wwi_stored(&pe), &state->files[blockIdx.x], WWI_QUIET), mail);
    }
}

static __global__ void tally_kernel(tally *total, ww_pe pe) {
    wwi_state *state = wwi_state_of(&pe);
    tally found = {};
    for (unsigned i = 0; i < state->file_rings; i++) {
        found.count += (uint32_t)wwi_load(&state->files[i].memory->retired, 8);
        found.sum += wwi_load(&state->files[i].memory->echoed, 8);
    }
    *total = found;
}

static __global__ void ask_kernel(ww_pe pe, uint64_t count, mailbox *mail) {
    wwi_ring *ring = &wwi_state_of(&pe)->files[0];
    for (uint64_t i = 0; i < count; i++) {
        wwi_request request = echo_of(i);
        wwi_outcome outcome = wwi_ask(wwi_stored(&pe), ring, &request);
        if (!succeeded(outcome.status, mail)) {
            return;
        }
        if (outcome.bits != request.operand) {
            mail->wrong = 1;
        }
    }
}

/* The sum of the first `count` operands; the samples of a row share one count. */
static uint64_t expected_sum(uint64_t count) {
    static uint64_t summed;
    static uint64_t sum;
    if (count < summed) {
        summed = sum = 0;
    }
    for (; summed < count; summed++) {
        sum += noise(summed, 0);
    }
    return sum;
}

static void time_posts(const launcher &on, ww_heap *heap, tally *pinned, uint64_t threads) {
    ww_pe pe = ww_heap_pe(heap);
    auto consumed = [&] {
        gpu_seconds(on, heap, [&] { tally_kernel<<<1, 1, 0, on.stream>>>(pinned, pe); });
        return *pinned;
    };
    const struct {
        const char *name;
        void (*kernel)(ww_pe, uint64_t, unsigned, mailbox *);
    } ways[] = {{"queue, reserved by warp", post_kernel<BY_WARP>},
                {"queue, reserved by thread", post_kernel<BY_THREAD>},
                {"queue, one slot a warp", post_kernel<ONE_SLOT>}};
    for (const auto &way : ways) {
        for (grid shape : flags.small_grids) {
            auto run = [&](uint64_t count) {
                tally before = consumed();
                double seconds = gpu_seconds(on, heap, [&] {
                    way.kernel<<<shape.blocks, shape.threads, 0, on.stream>>>(pe, count, 0,
                                                                              on.mail);
                    drain_kernel<<<WWI_FILE_RINGS, 1, 0, on.stream>>>(pe, on.mail);
                });
                tally after = consumed();
                return sample{seconds, after.count - before.count == count &&
                                           after.sum - before.sum == expected_sum(count)};
            };
            measure_fitted(std::string(way.name) + ", " + std::to_string(threads) + " host threads",
                           shape_of(shape), 32, 1 << 16, MOST_DESCRIPTORS, run);
        }
    }
}

static void time_asks(const launcher &on, ww_heap *heap, uint64_t threads) {
    measure_fitted("queue round trip", std::to_string(threads) + " host threads", 32, 256,
                   MOST_TRIPS, [&](uint64_t count) {
                       double seconds = gpu_seconds(on, heap, [&] {
                           ask_kernel<<<1, 1, 0, on.stream>>>(ww_heap_pe(heap), count, on.mail);
                       });
                       return sample{seconds, !on.mail->wrong};
                   });
}

/* The ceiling: a descriptor's two stores, with no reservation and nobody reading. */
static __global__ void __launch_bounds__(1024) store_kernel(uint64_t *memory, uint64_t mark) {
    for (uint64_t i = (blockIdx.x * blockDim.x) + threadIdx.x; i < BARE_DESCRIPTORS;
         i += (uint64_t)gridDim.x * blockDim.x) {
        wwi_store_pair(memory + (2 * (BARE_DESCRIPTORS + i)), mark, BARE_DESCRIPTORS + i);
        wwi_store_pair(memory + (2 * i), mark, i);
    }
}

static void time_bare_stores(const launcher &on) {
    uint64_t *memory = nullptr;
    uint64_t mark = 0;
    CHECK(cudaMallocHost(&memory, BARE_DESCRIPTORS * 32));
    for (grid shape : flags.small_grids) {
        measure("bare stores", shape_of(shape), 32, BARE_DESCRIPTORS, [&](uint64_t) {
            mark++;
            sample taken = {
                gpu_seconds(on, nullptr,
                            [&] {
                                store_kernel<<<shape.blocks, shape.threads, 0, on.stream>>>(memory,
                                                                                            mark);
                            }),
                true};
            for (uint64_t i = 0; i < 2 * BARE_DESCRIPTORS; i++) {
                taken.verified &= memory[2 * i] == mark && memory[(2 * i) + 1] == i;
            }
            return taken;
        });
    }
    CHECK(cudaFreeHost(memory));
}

/* The floor: a word each way, on cache lines of their own. */
struct court {
    alignas(128) uint64_t served;
    alignas(128) uint64_t returned;
};

static __global__ void serve_kernel(court *words, uint64_t count, mailbox *mail) {
    for (uint64_t trip = 1; trip <= count; trip++) {
        wwi_store(&words->served, 8, trip);
        for (unsigned polls = 0; wwi_load(&words->returned, 8) != trip; polls++) {
            if (polls == 1 << 22) {
                mail->failure = WW_ERR_TIMEOUT;
                return;
            }
        }
    }
}

static void time_bare_trips(const launcher &on) {
    court *words = nullptr;
    CHECK(cudaMallocHost(&words, sizeof *words));
    measure_fitted("bare round trip", "", 8, 256, MOST_TRIPS, [&](uint64_t count) {
        *words = {};
        /* If the kernel gives up, the program ends. */
        std::thread partner([&] {
            for (uint64_t trip = 1; trip <= count; trip++) {
                while (__atomic_load_n(&words->served, __ATOMIC_RELAXED) != trip) {
                }
                __atomic_store_n(&words->returned, trip, __ATOMIC_RELAXED);
            }
        });
        double seconds = gpu_seconds(
            on, nullptr, [&] { serve_kernel<<<1, 1, 0, on.stream>>>(words, count, on.mail); });
        partner.join();
        return sample{seconds, words->served == count};
    });
    CHECK(cudaFreeHost(words));
}

static void run_queue() {
    launcher on = make_launcher();
    tally *pinned = nullptr;
    CHECK(cudaMallocHost(&pinned, sizeof *pinned));
    time_bare_stores(on);
    time_bare_trips(on);
    for (uint64_t threads : flags.threads) {
        loner alone = make_loner(threads);
        time_asks(on, alone.heap, threads);
        time_posts(on, alone.heap, pinned, threads);
        destroy(alone);
    }
}

#endif
