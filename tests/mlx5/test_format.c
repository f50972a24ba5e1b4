/* The adapter's formats, byte for byte against rdma-core's own structs and helpers. */
#include "job.h"

#include <infiniband/mlx5dv.h>
#include <string.h>

#define VECTORS 4096

static uint64_t draw(void) {
    static uint64_t state = 0x243F6A8885A308D3;
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
    return state;
}

/* The kinds in turn: write, read, compare-swap, add, and inline writes of each size. */
static encoding draw_encoding(unsigned number) {
    static const uint64_t indexes[] = {0, 1, 0xFF, 0x100, 0xFFFF, 0x10000, 0x10001, UINT64_MAX};
    static const uint32_t opcodes[] = {WWI_MLX5_OP_WRITE, WWI_MLX5_OP_READ,
                                       WWI_MLX5_OP_COMPARE_SWAP, WWI_MLX5_OP_ADD};
    unsigned kind = number % 8;
    encoding drawn = {.queue_pair = draw() & 0xFFFFFF,
                      .index = number < 64 ? indexes[number / 8] : draw()};
    drawn.request.opcode = opcodes[kind < 4 ? kind : 0];
    drawn.request.size = kind < 2 ? 1 + (draw() % (1U << 30)) : kind < 4 ? 8 : 1U << (kind - 4);
    drawn.request.remote_key = (uint32_t)draw();
    drawn.request.local_key = (uint32_t)draw();
    drawn.request.remote = draw();
    drawn.request.local = kind < 4 ? draw() : 0;
    drawn.request.operand = draw();
    drawn.request.expected = draw();
    return drawn;
}

static wwi_mlx5_entry encode_by_rdma_core(const encoding *given, unsigned kind) {
    static const uint8_t opcodes[] = {MLX5_OPCODE_RDMA_WRITE, MLX5_OPCODE_RDMA_READ,
                                      MLX5_OPCODE_ATOMIC_CS, MLX5_OPCODE_ATOMIC_FA};
    const wwi_mlx5_request *request = &given->request;
    struct mlx5_wqe_ctrl_seg control = {0};
    struct mlx5_wqe_raddr_seg remote = {htobe64(request->remote), htobe32(request->remote_key), 0};
    struct mlx5_wqe_atomic_seg atomic = {htobe64(request->operand),
                                         kind == 2 ? htobe64(request->expected) : 0};
    struct mlx5_wqe_inl_data_seg inlined = {htobe32(request->size | MLX5_INLINE_SEG)};
    struct mlx5_wqe_data_seg data;
    mlx5dv_set_data_seg(&data, request->size, request->local_key, request->local);

    wwi_mlx5_entry entry = {{0}};
    char *end = mempcpy((char *)&entry + sizeof control, &remote, sizeof remote);
    end = kind == 2 || kind == 3 ? mempcpy(end, &atomic, sizeof atomic) : end;
    end = kind < 4
              ? mempcpy(end, &data, sizeof data)
              : mempcpy(mempcpy(end, &inlined, sizeof inlined), &request->operand, request->size);
    mlx5dv_set_ctrl_seg(&control, (uint16_t)given->index, opcodes[kind < 4 ? kind : 0], 0,
                        given->queue_pair, MLX5_WQE_CTRL_CQ_UPDATE,
                        (uint8_t)((end - (char *)&entry + 15) / 16), 0, 0);
    memcpy(&entry, &control, sizeof control);
    return entry;
}

static void requests_match(void **unused) {
    (void)unused;
    static encoding encodings[VECTORS];
    for (unsigned i = 0; i < VECTORS; i++) {
        encodings[i] = draw_encoding(i);
    }
    chosen->encode(encodings, VECTORS);
    for (unsigned i = 0; i < VECTORS; i++) {
        wwi_mlx5_entry wanted = encode_by_rdma_core(&encodings[i], i % 8);
        assert_memory_equal(&encodings[i].entry, &wanted, MLX5_SEND_WQE_BB);
    }
}

static void doorbells_and_records_match(void **unused) {
    (void)unused;
    for (unsigned i = 0; i < VECTORS; i++) {
        uint64_t count = draw();
        uint32_t queue_pair = draw() & 0xFFFFFF;
        struct mlx5_wqe_ctrl_seg control = {0};
        mlx5dv_set_ctrl_seg(&control, (uint16_t)count, MLX5_OPCODE_NOP, 0, queue_pair, 0, 0, 0, 0);
        uint64_t doorbell = wwi_mlx5_doorbell(queue_pair, count);
        assert_memory_equal(&doorbell, &control, sizeof doorbell);
        assert_int_equal(wwi_mlx5_send_record(count), htobe32(count & 0xFFFF));
        assert_int_equal(wwi_mlx5_completion_record(count), htobe32(count & 0xFFFFFF));
    }
}

typedef union completion {
    struct mlx5_cqe64 good;
    struct mlx5_err_cqe bad;
    wwi_mlx5_entry entry;
} completion;

static completion draw_completion(unsigned opcode, uint64_t index, uint32_t entries) {
    completion drawn;
    for (int i = 0; i < 8; i++) {
        drawn.entry.words[i] = draw();
    }
    drawn.good.wqe_counter = htobe16((uint16_t)index);
    drawn.good.op_own = (uint8_t)(opcode << 4);
    mlx5dv_set_cqe_owner(&drawn.good, index / entries % 2);
    return drawn;
}

static void completions_are_read(void **unused) {
    (void)unused;
    for (unsigned i = 0; i < VECTORS; i++) {
        uint32_t entries = 64U << (draw() % 10);
        uint64_t index = draw();
        unsigned opcode = i % 16;
        completion drawn = draw_completion(opcode, index, entries);
        drawn.bad.syndrome |= 1;
        const uint64_t *words = drawn.entry.words;
        wwi_mlx5_news news = opcode == MLX5_CQE_INVALID ? WWI_MLX5_NOT_YET
                             : opcode == MLX5_CQE_REQ   ? WWI_MLX5_DONE
                                                        : WWI_MLX5_FAILED;
        assert_int_equal(wwi_mlx5_decode(words[7], index, entries), news);
        assert_int_equal(wwi_mlx5_decode(words[7], index + entries, entries), WWI_MLX5_NOT_YET);
        assert_int_not_equal(wwi_mlx5_decode(words[7], index ^ 1, entries), WWI_MLX5_DONE);
        assert_int_equal(wwi_mlx5_syndrome(words[6], words[7]),
                         opcode == MLX5_CQE_REQ_ERR
                             ? drawn.bad.vendor_err_synd << 8 | drawn.bad.syndrome
                             : WWI_MLX5_UNEXPECTED);
    }
}

int run_format_tests(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(requests_match),
                                       cmocka_unit_test(doorbells_and_records_match),
                                       cmocka_unit_test(completions_are_read)};
    return cmocka_run_group_tests_name("formats", tests, NULL, NULL);
}
