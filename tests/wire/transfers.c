#include "rig.h"

#include <string.h>

#define FLOOD 3000
#define ADDS 400

static uint64_t complete(end *ends, int count, ww_rdma rdma) {
    ticket done = {0};
    assert_ok(end_transfer(ends, rdma, &done));
    assert_true(settle(ends, count));
    assert_true(done.good);
    return done.fetched;
}

static void write_and_read_back(end *ends, int peer, char *local, uint32_t size) {
    const uint64_t offset = (HEAP_SIZE / 2) + 3;
    char *remote = ends[peer].options.heap + offset;
    memset(remote - 1, 'r', size + 2);
    pattern(local, size, size);
    complete(ends, 2, (ww_rdma){WW_RDMA_WRITE, peer, offset, size, local, 0, 0});
    assert_true(has_pattern(remote, size, size) && remote[-1] == 'r' && remote[size] == 'r');
    memset(local - 1, 'l', size + 2);
    complete(ends, 2, (ww_rdma){WW_RDMA_READ, peer, offset, size, local, 0, 0});
    assert_true(has_pattern(local, size, size) && local[-1] == 'l' && local[size] == 'l');
}

static void writes_and_reads_move_exactly_their_bytes(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    static const uint32_t sizes[] = {0, 1, 8, 64, 128, 129, 4096, 4097, 200001};
    for (size_t i = 0; i < WW_COUNT(sizes); i++) {
        write_and_read_back(ends, 1, ends[0].options.heap + 1, sizes[i]);
        write_and_read_back(ends, 1, ends[0].options.staging + 5, sizes[i]);
        write_and_read_back(ends, 0, ends[0].options.heap + 1, sizes[i]);
    }
}

/* Soft-RoCE carries 8 MiB in one request. */
static void a_transfer_may_exceed_the_largest_request(void **state) {
    end *ends = *state;
    const uint32_t size = (8 * WW_MIB) + 4096;
    for (int i = 0; i < 2; i++) {
        end_plan(&ends[i], i, 2, size);
        assert_ok(end_open(&ends[i]));
    }
    assert_ok(connect_ends(&ends[0], &ends[1]));
    pattern(ends[0].options.heap, size, 9);
    complete(ends, 2, (ww_rdma){WW_RDMA_WRITE, 1, 0, size, ends[0].options.heap, 0, 0});
    assert_true(has_pattern(ends[1].options.heap, size, 9));
}

static void an_operand_is_written_without_memory(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    complete(ends, 2, (ww_rdma){WW_RDMA_WRITE, 1, 8, 8, NULL, 0x1122334455667788, 0});
    complete(ends, 2, (ww_rdma){WW_RDMA_WRITE, 1, 16, 4, NULL, 0x1122334455667788, 0});
    const uint64_t expected[] = {0, 0x1122334455667788, 0x55667788, 0};
    assert_memory_equal(ends[1].options.heap, expected, sizeof expected);
}

static void atomics_are_in_the_order_of_the_host(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    uint64_t *word = (uint64_t *)ends[1].options.heap + 1;
    *word = 0x01020304ffffffff;
    ww_rdma add = {WW_RDMA_ADD, 1, 8, 8, NULL, 2, 0};
    assert_int_equal(complete(ends, 2, add), 0x01020304ffffffff);
    assert_int_equal(*word, 0x0102030500000001);
    ww_rdma swap = {WW_RDMA_COMPARE_SWAP, 1, 8, 8, NULL, 0xa1a2a3a4a5a6a7a8, 1};
    assert_int_equal(complete(ends, 2, swap), 0x0102030500000001);
    assert_int_equal(*word, 0x0102030500000001);
    swap.expected = *word;
    assert_int_equal(complete(ends, 2, swap), 0x0102030500000001);
    assert_int_equal(*word, 0xa1a2a3a4a5a6a7a8);
}

static void contended_adds_each_fetch_their_own_word(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 3));
    static ticket adds[3 * ADDS];
    bool seen[WW_COUNT(adds)] = {0};
    for (size_t i = 0; i < WW_COUNT(adds); i++) {
        assert_ok(
            end_transfer(&ends[i % 3], (ww_rdma){WW_RDMA_ADD, 0, 0, 8, NULL, 1, 0}, &adds[i]));
    }
    assert_true(settle(ends, 3));
    for (size_t i = 0; i < WW_COUNT(adds); i++) {
        assert_true(adds[i].good && adds[i].fetched < WW_COUNT(adds) && !seen[adds[i].fetched]);
        seen[adds[i].fetched] = true;
    }
    assert_int_equal(*(uint64_t *)ends[0].options.heap, WW_COUNT(adds));
}

/* Every fourth is a read. */
static void a_flood_of_transfers_finishes_once_each(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 2));
    static ticket transfers[FLOOD];
    for (uint32_t i = 0; i < FLOOD; i++) {
        uint64_t offset = (uint64_t)i * 256;
        ww_rdma rdma = {i % 4 ? WW_RDMA_WRITE : WW_RDMA_READ, 1, offset, 1 + (i % 256),
                        ends[0].options.heap + offset,        0, 0};
        pattern(ends[i % 4 ? 0 : 1].options.heap + offset, rdma.size, i);
        assert_ok(end_transfer(ends, rdma, &transfers[i]));
    }
    assert_true(settle(ends, 2));
    for (uint32_t i = 0; i < FLOOD; i++) {
        const char *copy = ends[i % 4 ? 1 : 0].options.heap + ((size_t)i * 256);
        assert_true(transfers[i].good && has_pattern(copy, 1 + (i % 256), i));
    }
}

static void local_memory_must_be_registered(void **state) {
    end *ends = *state;
    assert_ok(open_ends(ends, 1));
    char *strays[] = {NULL, ends->memory, ends->options.heap + HEAP_SIZE - 8,
                      ends->options.staging + STAGING_SIZE - 8};
    for (size_t i = 0; i < WW_COUNT(strays); i++) {
        for (ww_transfer_kind kind = WW_RDMA_WRITE; kind <= WW_RDMA_READ; kind++) {
            assert_int_equal(end_transfer(ends, (ww_rdma){kind, 0, 0, 9, strays[i], 0, 0}, NULL),
                             WW_ERR_INVALID);
        }
    }
    complete(ends, 1, (ww_rdma){WW_RDMA_READ, 0, 0, 8, strays[3], 0, 0});
}

int test_transfers(void) {
    const struct CMUnitTest transfers[] = {WIRE_TEST(writes_and_reads_move_exactly_their_bytes),
                                           WIRE_TEST(a_transfer_may_exceed_the_largest_request),
                                           WIRE_TEST(an_operand_is_written_without_memory),
                                           WIRE_TEST(atomics_are_in_the_order_of_the_host),
                                           WIRE_TEST(contended_adds_each_fetch_their_own_word),
                                           WIRE_TEST(a_flood_of_transfers_finishes_once_each),
                                           WIRE_TEST(local_memory_must_be_registered)};
    return cmocka_run_group_tests(transfers, NULL, NULL);
}
