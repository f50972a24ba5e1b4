/* Stands in for the header of this name: the fabric instructions as the PTX manual describes them,
 * on host threads. It aborts on whatever the manual leaves undefined. Each operation takes effect
 * as late as it may, so that a missing wait shows as wrong bytes. Proxy fences are not modelled. */
#include "fake_block.h"

#include <functional>
#include <map>
#include <mutex>
#include <vector>

typedef enum wwi_fabric_outcome {
    WWI_FABRIC_PENDING,
    WWI_FABRIC_DONE,
    WWI_FABRIC_FAILED
} wwi_fabric_outcome;

struct fake_endpoint {
    std::vector<std::vector<char>> copies; /* one, or a team's */
    bool fails;
    bool hangs;
};

struct fake_operation {
    unsigned thread;
    uint32_t endpoint;
    uint32_t count;
    uint32_t source;
    uint32_t source_size;
    std::function<void(const char *source)> apply;
    bool submitted;
    std::vector<char> read; /* the source, once it has been read */
};

struct fake_barrier {
    uint64_t phase;
    int64_t expected;
    bool arrived;
    std::vector<fake_operation> operations;
};

inline std::mutex fake_fabric_lock;
inline std::vector<fake_endpoint> fake_endpoints;
inline std::map<uint32_t, fake_barrier> fake_barriers;

#define FAKE_LOCK std::lock_guard<std::mutex> guard(fake_fabric_lock)

inline fake_barrier &fake_barrier_at(uint32_t address) {
    REQUIRE(fake_barriers.count(address) == 1);
    return fake_barriers[address];
}

inline void fake_read(fake_operation &operation) {
    if (operation.read.empty()) {
        const char *source = fake_shared + operation.source;
        operation.read.assign(source, source + operation.source_size);
    }
}

inline void fake_check(uint32_t endpoint, bool multicast, uint64_t offset, uint32_t shared,
                       uint32_t size) {
    REQUIRE(endpoint < fake_endpoints.size());
    REQUIRE(multicast == (fake_endpoints[endpoint].copies.size() > 1));
    REQUIRE((offset | shared | size) % 16 == 0 && size != 0);
    REQUIRE(offset + size <= fake_endpoints[endpoint].copies[0].size());
    REQUIRE(shared + size <= sizeof fake_shared);
}

inline void fake_issue(uint32_t barrier, uint32_t endpoint, uint32_t count, uint32_t source,
                       uint32_t source_size, std::function<void(const char *)> apply) {
    FAKE_LOCK;
    REQUIRE(!fake_barrier_at(barrier).arrived);
    fake_barrier_at(barrier).operations.push_back(
        {fake_thread, endpoint, count, source, source_size, std::move(apply), false, {}});
}

inline void wwi_fabric_barrier_init(uint32_t barrier) {
    FAKE_LOCK;
    REQUIRE(barrier % 8 == 0 && fake_barriers.insert({barrier, {}}).second);
}

inline void wwi_fabric_barrier_retire(uint32_t barrier) {
    FAKE_LOCK;
    REQUIRE(fake_barrier_at(barrier).operations.empty());
    fake_barriers.erase(barrier);
}

inline void wwi_fabric_expect(uint32_t barrier, uint32_t count) {
    FAKE_LOCK;
    REQUIRE(!fake_barrier_at(barrier).arrived);
    REQUIRE((fake_barrier_at(barrier).expected += count) < 1 << 20);
}

inline uint64_t wwi_fabric_arrive(uint32_t address) {
    FAKE_LOCK;
    fake_barrier &barrier = fake_barrier_at(address);
    REQUIRE(!barrier.arrived);
    barrier.arrived = true;
    for (const fake_operation &operation : barrier.operations) {
        REQUIRE(operation.submitted);
    }
    return barrier.phase;
}

inline wwi_fabric_outcome wwi_fabric_poll(uint32_t address, uint64_t phase) {
    FAKE_LOCK;
    fake_barrier &barrier = fake_barrier_at(address);
    REQUIRE(barrier.arrived && barrier.phase == phase);
    for (const fake_operation &operation : barrier.operations) {
        if (fake_endpoints[operation.endpoint].hangs) {
            return WWI_FABRIC_PENDING;
        }
    }
    bool failed = false;
    for (fake_operation &operation : barrier.operations) {
        barrier.expected -= operation.count;
        if (fake_endpoints[operation.endpoint].fails) {
            failed = true;
        } else {
            fake_read(operation);
            operation.apply(operation.read.data());
        }
    }
    REQUIRE(barrier.expected == 0);
    barrier = {phase + 1, 0, false, {}};
    return failed ? WWI_FABRIC_FAILED : WWI_FABRIC_DONE;
}

template <typename Action> void fake_for_own_operations(Action action) {
    FAKE_LOCK;
    for (auto &entry : fake_barriers) {
        for (fake_operation &operation : entry.second.operations) {
            if (operation.thread == fake_thread) {
                action(operation);
            }
        }
    }
}

inline void wwi_fabric_submit() {
    fake_for_own_operations([](fake_operation &operation) { operation.submitted = true; });
}

inline void wwi_fabric_await_reads() {
    fake_for_own_operations([](fake_operation &operation) {
        if (operation.submitted) {
            fake_read(operation);
        }
    });
}

inline void wwi_fabric_fence_shared() {
}
inline void wwi_fabric_release() {
}
inline void wwi_fabric_acquire() {
}

inline void fake_put(uint32_t endpoint, bool multicast, uint64_t offset, uint32_t source,
                     uint32_t size, uint32_t first, uint32_t kept, uint32_t barrier) {
    fake_check(endpoint, multicast, offset, source, size);
    REQUIRE(first + kept <= size);
    fake_issue(barrier, endpoint, size / 16, source, size, [=](const char *bytes) {
        for (std::vector<char> &copy : fake_endpoints[endpoint].copies) {
            memcpy(&copy[offset + first], bytes + first, kept);
        }
    });
}

inline void wwi_fabric_put(uint32_t endpoint, bool multicast, uint64_t offset, uint32_t source,
                           uint32_t size, uint32_t barrier) {
    fake_put(endpoint, multicast, offset, source, size, 0, size, barrier);
}

inline void wwi_fabric_put_part(uint32_t endpoint, bool multicast, uint64_t offset, uint32_t source,
                                unsigned first, unsigned size, uint32_t barrier) {
    fake_put(endpoint, multicast, offset, source, 16, first, size, barrier);
}

/* The destination is spoilt at once, so that it shows if someone still needs it. */
inline void fake_fetch(uint32_t destination, uint32_t endpoint, uint64_t offset, uint32_t size,
                       uint32_t barrier, bool sums) {
    fake_check(endpoint, sums, offset, destination, size);
    memset(fake_shared + destination, 0xEE, size);
    fake_issue(barrier, endpoint, size, 0, 0, [=](const char *) {
        const auto &copies = fake_endpoints[endpoint].copies;
        memcpy(fake_shared + destination, &copies[0][offset], size);
        for (size_t copy = 1; copy < copies.size(); copy++) {
            for (uint32_t at = 0; at < size; at += 4) {
                *(float *)(fake_shared + destination + at) +=
                    *(const float *)&copies[copy][offset + at];
            }
        }
    });
}

inline void wwi_fabric_get(uint32_t destination, uint32_t endpoint, uint64_t offset, uint32_t size,
                           uint32_t barrier) {
    fake_fetch(destination, endpoint, offset, size, barrier, false);
}

/* The last thread stands for the warp, since it is the likeliest to be forgotten. */
inline void wwi_fabric_sum(uint32_t destination, uint32_t endpoint, uint64_t offset, uint32_t size,
                           uint32_t barrier) {
    REQUIRE(wwi_width(WW_WARP) == 32);
    __syncwarp();
    if (wwi_rank(WW_WARP) == 31) {
        fake_fetch(destination, endpoint, offset, size, barrier, true);
    }
}

inline uint64_t fake_combine(ww_atomic_op op, uint64_t old, uint64_t operand, uint64_t second) {
    const uint64_t results[] = {operand,       old + operand, old & operand,
                                old | operand, old ^ operand, old == operand ? second : old};
    return results[op];
}

inline void wwi_fabric_atomic(uint32_t result, uint32_t endpoint, uint64_t offset, unsigned size,
                              ww_atomic_op op, uint32_t operands, uint32_t barrier) {
    fake_check(endpoint, false, offset, result, 16);
    REQUIRE(operands % 32 == 0);
    fake_issue(barrier, endpoint, 1, operands, 32, [=](const char *bytes) {
        char *target = &fake_endpoints[endpoint].copies[0][offset];
        uint64_t old = 0;
        uint64_t operand = 0;
        uint64_t second = 0;
        memcpy(&old, target, size);
        memcpy(&operand, bytes, size);
        memcpy(&second, bytes + 16, size);
        uint64_t next = fake_combine(op, old, operand, second);
        memcpy(target, &next, size);
        memset(fake_shared + result, 0xEE, 16);
        memcpy(fake_shared + result, &old, size);
    });
}
