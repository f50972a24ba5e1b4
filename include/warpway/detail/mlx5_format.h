/* The bytes of an mlx5 adapter's work requests, doorbells and completions. The adapter's fields are
 * big-endian; the words here are as a little-endian processor loads and stores them. */
#ifndef WARPWAY_DETAIL_MLX5_FORMAT_H
#define WARPWAY_DETAIL_MLX5_FORMAT_H

#include <warpway/detail/layout.h>

enum {
    WWI_MLX5_OP_WRITE = 0x08,
    WWI_MLX5_OP_READ = 0x10,
    WWI_MLX5_OP_COMPARE_SWAP = 0x11,
    WWI_MLX5_OP_ADD = 0x12
};

/* One entry of either ring. Every request here fits in one. */
typedef struct wwi_mlx5_entry {
    uint64_t words[8];
} wwi_mlx5_entry;

typedef struct wwi_mlx5_request {
    uint32_t opcode;
    uint32_t size; /* never 0, which the adapter takes for 2 GiB */
    uint32_t remote_key;
    uint32_t local_key;
    uint64_t remote;
    uint64_t local; /* 0 makes a write carry the low `size` bytes of `operand` */
    uint64_t operand;
    uint64_t expected;
} wwi_mlx5_request;

WWI_PURE uint32_t wwi_mlx5_swap32(uint32_t value) {
#ifdef __CUDA_ARCH__
    return __byte_perm(value, 0, 0x0123);
#else
    return __builtin_bswap32(value);
#endif
}

/* Two fields of 32 bits, in the order of their addresses. */
WWI_PURE uint64_t wwi_mlx5_fields(uint32_t first, uint32_t second) {
    return wwi_mlx5_swap32(first) | (uint64_t)wwi_mlx5_swap32(second) << 32;
}

WWI_PURE uint64_t wwi_mlx5_swap64(uint64_t value) {
    return wwi_mlx5_fields((uint32_t)(value >> 32), (uint32_t)value);
}

WWI_PURE uint64_t wwi_mlx5_low_bytes(uint64_t value, unsigned size) {
    return value & (UINT64_MAX >> (64 - (8 * size)));
}

/* `segments` counts 16 bytes each. */
WWI_PURE uint64_t wwi_mlx5_control(uint32_t queue_pair, uint64_t index, uint32_t opcode,
                                   uint32_t segments) {
    return wwi_mlx5_fields((uint32_t)(index & 0xFFFF) << 8 | opcode, queue_pair << 8 | segments);
}

/* Request number `index` of a queue pair. Each asks for a completion. */
WWI_PURE wwi_mlx5_entry wwi_mlx5_encode(uint32_t queue_pair, uint64_t index,
                                        wwi_mlx5_request request) {
    const uint32_t wants_completion = 8;
    const uint32_t is_inline = UINT32_C(1) << 31;
    bool atomic = request.opcode >= WWI_MLX5_OP_COMPARE_SWAP;
    wwi_mlx5_entry entry = {{wwi_mlx5_control(queue_pair, index, request.opcode, atomic ? 4 : 3),
                             wwi_mlx5_fields(wants_completion, 0), wwi_mlx5_swap64(request.remote),
                             wwi_mlx5_fields(request.remote_key, 0),
                             wwi_mlx5_fields(request.size, request.local_key),
                             wwi_mlx5_swap64(request.local), 0, 0}};
    if (atomic) {
        entry.words[6] = entry.words[4];
        entry.words[7] = entry.words[5];
        entry.words[4] = wwi_mlx5_swap64(request.operand);
        entry.words[5] = request.opcode == WWI_MLX5_OP_ADD ? 0 : wwi_mlx5_swap64(request.expected);
    } else if (!request.local) {
        uint64_t bytes = wwi_mlx5_low_bytes(request.operand, request.size);
        entry.words[4] = wwi_mlx5_swap32(is_inline | request.size) | bytes << 32;
        entry.words[5] = bytes >> 32;
    }
    return entry;
}

/* These three tell the adapter how many requests have been written, or completions read. */
WWI_PURE uint32_t wwi_mlx5_send_record(uint64_t count) {
    return wwi_mlx5_swap32((uint32_t)count & 0xFFFF);
}

WWI_PURE uint64_t wwi_mlx5_doorbell(uint32_t queue_pair, uint64_t count) {
    return wwi_mlx5_control(queue_pair, count, 0, 0);
}

WWI_PURE uint32_t wwi_mlx5_completion_record(uint64_t count) {
    return wwi_mlx5_swap32((uint32_t)count & 0xFFFFFF);
}

typedef enum wwi_mlx5_news {
    WWI_MLX5_NOT_YET,
    WWI_MLX5_DONE,
    WWI_MLX5_FAILED
} wwi_mlx5_news;

/* From the last word of the entry where completion `index` belongs, in a ring of `entries`. The
 * owner bit changes with each lap. */
WWI_PURE wwi_mlx5_news wwi_mlx5_decode(uint64_t last, uint64_t index, uint32_t entries) {
    const unsigned never_written = 15;
    unsigned opcode = (unsigned)(last >> 60);
    bool odd_lap = (last >> 56) & 1;
    if (opcode == never_written || odd_lap != ((index & entries) != 0)) {
        return WWI_MLX5_NOT_YET;
    }
    uint32_t request = wwi_mlx5_swap32((uint32_t)(last >> 32)) >> 16;
    return opcode == 0 && request == (index & 0xFFFF) ? WWI_MLX5_DONE : WWI_MLX5_FAILED;
}

#define WWI_MLX5_RETRIES_EXCEEDED 0x15
#define WWI_MLX5_UNEXPECTED 0xFF /* not the adapter's: a completion that is no answer to ours */

/* Of a completion that has failed: the syndrome, with the vendor's in the byte above. Never 0. */
WWI_PURE uint64_t wwi_mlx5_syndrome(uint64_t last_but_one, uint64_t last) {
    const unsigned requester_error = 13;
    uint32_t both = wwi_mlx5_swap32((uint32_t)(last_but_one >> 32)) & 0xFFFF;
    return last >> 60 == requester_error && both ? both : WWI_MLX5_UNEXPECTED;
}

#endif
