/* Runs cft.cuh on host threads, against a model of the fabric instructions. It checks bytes, the
 * counts and phases of mbarriers, locking and errors; it says nothing about real hardware. */
#include "fake_block.h"

#include <warpway/detail/fault.h>

/* NOLINTBEGIN(bugprone-reserved-identifier): what nvcc would define. */
#define __CUDACC_VER_MAJOR__ 13
#define __CUDACC_VER_MINOR__ 4
#define __CUDA_ARCH__ 1000
/* NOLINTEND(bugprone-reserved-identifier) */
#include <warpway/detail/cft.cuh>

#include <set>

enum : uint8_t {
    PEER,
    TEAM,
    FAILING,
    HANGING
};
enum {
    SIZE = 65536,
    IN_PLACE_AT = 32768
};

static wwi_health health;
static wwi_state state;
static ww_pe pe;
static std::vector<char> local;

static std::vector<char> &remote(uint32_t endpoint, size_t copy = 0) {
    return fake_endpoints[endpoint].copies[copy];
}

/* Small whole numbers as floats, so that their sums are exact. */
static std::vector<char> pattern(size_t size, unsigned seed) {
    std::vector<char> bytes(size);
    for (size_t i = 0; i < size / 4; i++) {
        ((float *)bytes.data())[i] = (float)((i * 2654435761u + seed * 40503ul) % 1000003);
    }
    return bytes;
}

static void reset() {
    state.timeout_ns = 60000000000;
    pe = {0, 4, (char *)&state, 0, nullptr, 0, WWI_CFT, 0, fake_shared + 16};
    state.health = &health;
    health.failure = 0;
    fake_barriers.clear();
    fake_endpoints = {{{pattern(SIZE, 1)}, false, false},
                      {{pattern(SIZE, 2), pattern(SIZE, 3), pattern(SIZE, 4)}, false, false},
                      {{pattern(SIZE, 5)}, true, false},
                      {{pattern(SIZE, 6)}, false, true}};
    local = pattern(SIZE, 7);
    memcpy(fake_shared, pattern(SIZE, 8).data(), SIZE);
}

template <typename Body> static void run(Body body) {
    fake_launch([=] {
        wwi_cft_start(&pe);
        wwi_converge(WW_BLOCK);
        body();
        wwi_converge(WW_BLOCK);
        REQUIRE(wwi_cft_drain(&pe, WW_BLOCK) == WW_OK || wwi_failure(&pe) != WW_OK);
        wwi_cft_stop(&pe);
    });
    REQUIRE(fake_barriers.empty() || wwi_failure(&pe) == WW_ERR_TIMEOUT);
}

static void copy_tile(char *to, const char *from, ww_tile tile) {
    for (uint64_t row = 0; row < tile.rows; row++) {
        memcpy(to + row * tile.destination_pitch, from + row * tile.source_pitch, tile.row_size);
    }
}

/* The second warp, or the block. */
static bool takes_part(ww_scope scope) {
    return scope == WW_BLOCK || fake_thread / 32 == 1;
}

static void put_lands_whole(ww_scope scope, uint32_t endpoint, bool in_place, ww_tile tile) {
    reset();
    bool blocking = endpoint == PEER;
    char *source = in_place ? fake_shared + IN_PLACE_AT : local.data();
    auto wanted = fake_endpoints[endpoint].copies;
    for (std::vector<char> &copy : wanted) {
        copy_tile(&copy[48], source, tile);
    }
    run([&] {
        if (!takes_part(scope)) {
            return;
        }
        REQUIRE(wwi_cft_put(&pe, scope, endpoint, endpoint == TEAM, 1, 48, source, tile,
                            blocking) == WW_OK);
        wwi_converge(scope);
        if (wwi_rank(scope) == 1) {
            wwi_staging stages = wwi_staging_of(&pe, scope);
            memset(stages.start, 0xEE, stages.size); /* as TMA may, now */
        }
        REQUIRE(blocking || wwi_cft_drain(&pe, scope) == WW_OK);
        REQUIRE(wwi_rank(scope) != 2 || fake_endpoints[endpoint].copies == wanted);
    });
}

static void fetch_lands_whole(ww_scope scope, uint32_t endpoint, bool in_place, ww_tile tile) {
    reset();
    char *destination = in_place ? fake_shared + IN_PLACE_AT : local.data();
    std::vector<char> total = remote(endpoint);
    for (size_t copy = 1; copy < fake_endpoints[endpoint].copies.size(); copy++) {
        for (size_t i = 0; i < SIZE / 4; i++) {
            ((float *)total.data())[i] += ((float *)remote(endpoint, copy).data())[i];
        }
    }
    std::vector<char> wanted(destination, destination + SIZE - IN_PLACE_AT);
    copy_tile(wanted.data(), &total[48], tile);
    run([&] {
        if (!takes_part(scope)) {
            return;
        }
        REQUIRE((endpoint == TEAM
                     ? wwi_cft_reduce(&pe, scope, TEAM, destination, 48, tile)
                     : wwi_cft_get(&pe, scope, PEER, 1, destination, 48, tile)) == WW_OK);
        wwi_converge(scope);
        REQUIRE(wwi_rank(scope) != 2 || memcmp(destination, wanted.data(), wanted.size()) == 0);
    });
}

static void tiles_of_every_shape_land_whole() {
    const ww_tile tiles[] = {
        wwi_row(0),           wwi_row(5),       wwi_row(2048),    wwi_row(6160),
        wwi_row(4099),        {70, 48, 64, 80}, {70, 21, 48, 32}, {2, 2576, 2592, 4096},
        {2, 2049, 4096, 2064}};
    for (ww_tile tile : tiles) {
        for (unsigned form = 0; form < 8; form++) {
            ww_scope scope = form & 1 ? WW_WARP : WW_BLOCK;
            put_lands_whole(scope, form & 2 ? TEAM : PEER, form & 4, tile);
            if (tile.row_size % 16 == 0) {
                fetch_lands_whole(scope, form & 2 ? TEAM : PEER, form & 4, tile);
            }
        }
    }
}

static void puts_may_pile_up_past_what_an_mbarrier_counts() {
    reset();
    run([] {
        for (int i = 0; i < 520 && takes_part(WW_WARP); i++) {
            REQUIRE(wwi_cft_put(&pe, WW_WARP, PEER, false, 1, 0, fake_shared + IN_PLACE_AT,
                                wwi_row(32768), false) == WW_OK);
        }
    });
    REQUIRE(memcmp(remote(PEER).data(), fake_shared + IN_PLACE_AT, 32768) == 0);
}

static void a_word_spares_its_neighbours() {
    reset();
    auto wanted = fake_endpoints;
    const uint64_t value = 0x8877665544332211;
    auto size_of = [](uint64_t thread) { return 1u << thread % 4; };
    auto offset_of = [&](uint64_t thread) {
        return thread * 16 + thread / 4 * size_of(thread) % 16;
    };
    for (unsigned i = 0; i < FAKE_THREADS; i++) {
        for (std::vector<char> &copy : wanted[i < 64 ? PEER : TEAM].copies) {
            memcpy(&copy[offset_of(i)], &value, size_of(i));
        }
    }
    run([&] {
        unsigned i = fake_thread;
        REQUIRE(wwi_cft_store(&pe, i < 64 ? PEER : TEAM, i >= 64, 1, offset_of(i), value,
                              size_of(i)) == WW_OK);
    });
    REQUIRE(fake_endpoints[PEER].copies == wanted[PEER].copies);
    REQUIRE(fake_endpoints[TEAM].copies == wanted[TEAM].copies);
}

static void atomics_return_the_word_before() {
    const struct {
        ww_atomic_op op;
        uint64_t operand, expected, after;
    } steps[] = {{WW_ATOMIC_SET, 12, 0, 12},         {WW_ATOMIC_ADD, 3, 0, 15},
                 {WW_ATOMIC_AND, 6, 0, 6},           {WW_ATOMIC_OR, 3, 0, 7},
                 {WW_ATOMIC_XOR, 9, 0, 14},          {WW_ATOMIC_COMPARE_SWAP, 1, 13, 14},
                 {WW_ATOMIC_COMPARE_SWAP, 2, 14, 2}, {WW_ATOMIC_ADD, 0, 0, 2}};
    reset();
    memset(remote(PEER).data(), 0, SIZE);
    run([&] {
        uint64_t before = 0;
        for (const auto &step : steps) {
            uint64_t fetched = 99;
            REQUIRE(wwi_cft_atomic(&fetched, &pe, PEER, 1, fake_thread * 16ull,
                                   fake_thread % 2 ? 4 : 8, step.op, step.operand,
                                   step.expected) == WW_OK);
            REQUIRE(fetched == before);
            before = step.after;
        }
    });
}

static void atomics_mix_with_bulk_operations() {
    reset();
    memset(remote(PEER).data(), 0, 8);
    std::vector<char> back(SIZE);
    std::vector<uint64_t> tickets(FAKE_THREADS * 4ull);
    run([&] {
        uint64_t place = (fake_thread / 32 + 1) * 8192ull;
        for (unsigned round = 0; round < 4; round++) {
            uint64_t at = place + round * 2048ull;
            REQUIRE(wwi_cft_put(&pe, WW_WARP, PEER, false, 1, at, &local[at], wwi_row(2048),
                                false) == WW_OK);
            REQUIRE(wwi_cft_atomic(&tickets[fake_thread * 4 + round], &pe, PEER, 1, 0, 8,
                                   WW_ATOMIC_ADD, 1, 0) == WW_OK);
            wwi_converge(WW_WARP);
        }
        REQUIRE(wwi_cft_drain(&pe, WW_WARP) == WW_OK);
        REQUIRE(wwi_cft_get(&pe, WW_WARP, PEER, 1, &back[place], place, wwi_row(8192)) == WW_OK);
    });
    REQUIRE(memcmp(&back[8192], &local[8192], FAKE_WARPS * 8192ull) == 0);
    std::set<uint64_t> distinct(tickets.begin(), tickets.end());
    REQUIRE(distinct.size() == tickets.size() && *distinct.rbegin() == tickets.size() - 1);
}

static ww_status attempt(wwi_op op, uint32_t endpoint) {
    switch (op) {
    case WWI_PUT:
    case WWI_QUIET: {
        ww_status status = wwi_cft_put(&pe, WW_BLOCK, endpoint, false, 3, 0, local.data(),
                                       wwi_row(8192), op == WWI_PUT);
        return status == WW_OK && op == WWI_QUIET ? wwi_cft_drain(&pe, WW_BLOCK) : status;
    }
    case WWI_GET:
        return wwi_cft_get(&pe, WW_BLOCK, endpoint, 3, local.data(), 0, wwi_row(8192));
    case WWI_PUT_VALUE:
        return wwi_cft_store(&pe, endpoint, false, 3, 0, 1, 8);
    default:
        return wwi_cft_atomic(nullptr, &pe, endpoint, 3, 0, 8, WW_ATOMIC_ADD, 1, 0);
    }
}

/* The second attempt meets the mbarriers as the first left them. */
static void every_thread_hears_of_a_fault(uint32_t endpoint, wwi_fault fault, ww_status status) {
    for (wwi_op op : {WWI_PUT, WWI_QUIET, WWI_GET, WWI_PUT_VALUE, WWI_ATOMIC}) {
        reset();
        if (endpoint == HANGING) {
            state.timeout_ns = 10000000;
        }
        run([&] {
            for (int i = 0; i < 2; i++) {
                REQUIRE(attempt(op, endpoint) == status);
                wwi_converge(WW_BLOCK);
            }
        });
        REQUIRE(health.failure == wwi_fault_word(fault, op, 0, 3));
    }
}

int main() {
    tiles_of_every_shape_land_whole();
    puts_may_pile_up_past_what_an_mbarrier_counts();
    a_word_spares_its_neighbours();
    atomics_return_the_word_before();
    atomics_mix_with_bulk_operations();
    every_thread_hears_of_a_fault(FAILING, WWI_FABRIC_ERROR, WW_ERR_IO);
    every_thread_hears_of_a_fault(HANGING, WWI_TIMED_OUT, WW_ERR_TIMEOUT);
    puts("cft.cuh keeps to the model of the fabric instructions");
}
