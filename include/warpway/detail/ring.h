/* The rings by which issuers hand work to the proxy, as both ends see them.
 *
 * A ticket counts slots in its low half and units of staging in its high half, so that one addition
 * reserves both. The proxy repeats the same additions as it takes and retires requests in order. */
#ifndef WARPWAY_DETAIL_RING_H
#define WARPWAY_DETAIL_RING_H

#include <warpway/detail/layout.h>

#define WWI_RING_SLOTS 16384
#define WWI_STAGING_UNIT 128
#define WWI_MOST_IN_REQUEST (1U << 20)

/* wwi_request.flags */
enum {
    WWI_STAGED = 1,      /* the bytes pass through the ring's staging */
    WWI_REPLIED = 2,     /* the slot is the issuer's until it has taken the reply */
    WWI_PROXY_COPIES = 4 /* the local operand is host memory, which the proxy stages */
};

/* A put, get, scalar put or get, or atomic. A WWI_QUIET only echoes its operand. */
typedef struct wwi_request {
    wwi_op op;
    unsigned flags;
    uint32_t size;
    ww_atomic_op atomic;
    ww_address remote;
    uint64_t operand; /* in a put or get, the local address */
    uint64_t expected;
} wwi_request;

/* In pinned memory. A request lies in two arrays, so that a warp's stores to each are contiguous.
 * Each of its words has the lap in its top bit, and so needs no fence and no order of arrival. */
typedef struct wwi_ring_memory {
    uint64_t retired; /* the ticket up to which slots and staging are free */
    uint64_t awaited; /* the peer that holds up the oldest request */
    uint64_t echoed;  /* the sum of the operands of WWI_QUIET */
    uint64_t padding[13];
    uint64_t asleep; /* the proxy, which an issuer on the host then wakes through `bell` */
    uint64_t bell;
    uint64_t more_padding[14];
    uint64_t fronts[WWI_RING_SLOTS][2];
    uint64_t backs[WWI_RING_SLOTS][2];
    uint64_t replies[WWI_RING_SLOTS][2]; /* half of the value in each; 0 until then */
    uint32_t taken[WWI_RING_SLOTS];
} wwi_ring_memory;

#define WWI_TOP_BIT (UINT64_C(1) << 63)

/* Where the fields of a request's first word start. Its endpoint comes before them. */
enum {
    WWI_REQUEST_SIZE = 32, /* an atomic has its operation here too, 8 bits up */
    WWI_REQUEST_OP = 53,
    WWI_REQUEST_FLAGS = 57,
    WWI_REQUEST_TOPS = 60 /* the three bits that the lap displaces from the other words */
};

WWI_PURE uint32_t wwi_slot_of(uint64_t ticket) {
    return (uint32_t)ticket % WWI_RING_SLOTS;
}

WWI_PURE uint64_t wwi_lap_of(uint64_t ticket) {
    return ticket & WWI_RING_SLOTS ? 0 : WWI_TOP_BIT;
}

WWI_PURE void wwi_encode(uint64_t words[4], const wwi_request *request, uint64_t lap) {
    uint64_t size =
        request->size | (request->op == WWI_ATOMIC ? (unsigned)request->atomic << 8 : 0);
    uint64_t tops =
        request->remote.offset >> 63 | request->operand >> 63 << 1 | request->expected >> 63 << 2;
    words[0] = request->remote.endpoint | size << WWI_REQUEST_SIZE |
               (uint64_t)request->op << WWI_REQUEST_OP |
               (uint64_t)request->flags << WWI_REQUEST_FLAGS | tops << WWI_REQUEST_TOPS | lap;
    words[1] = (request->remote.offset & ~WWI_TOP_BIT) | lap;
    words[2] = (request->operand & ~WWI_TOP_BIT) | lap;
    words[3] = (request->expected & ~WWI_TOP_BIT) | lap;
}

WWI_PURE wwi_request wwi_decode(const uint64_t words[4]) {
    wwi_op op = (wwi_op)(words[0] >> WWI_REQUEST_OP & 15);
    uint32_t size = (uint32_t)(words[0] >> WWI_REQUEST_SIZE) % (2 * WWI_MOST_IN_REQUEST);
    uint64_t tops = words[0] >> WWI_REQUEST_TOPS;
    wwi_request request = {op,
                           (unsigned)(words[0] >> WWI_REQUEST_FLAGS & 7),
                           op == WWI_ATOMIC ? size % 256 : size,
                           (ww_atomic_op)(op == WWI_ATOMIC ? size >> 8 : 0),
                           {(ww_endpoint)words[0], (words[1] & ~WWI_TOP_BIT) | tops << 63},
                           (words[2] & ~WWI_TOP_BIT) | tops >> 1 << 63,
                           (words[3] & ~WWI_TOP_BIT) | tops >> 2 << 63};
    return request;
}

/* What a request adds to the ticket. Staged bytes keep their operand's alignment to 16. */
WWI_PURE uint64_t wwi_claim_of(const wwi_request *request) {
    uint64_t units = (request->size + 15 + WWI_STAGING_UNIT - 1) / WWI_STAGING_UNIT;
    return 1 + (request->flags & WWI_STAGED ? units << 32 : 0);
}

/* Staging has room past its end, so that no request's bytes wrap. */
WWI_PURE uint32_t wwi_staging_offset(uint64_t ticket, uint32_t units, uint64_t operand) {
    return (((uint32_t)(ticket >> 32) & (units - 1)) * WWI_STAGING_UNIT) + (uint32_t)(operand % 16);
}

WWI_PURE uint64_t wwi_reply_word(ww_status status, uint32_t half) {
    return WWI_TOP_BIT | (uint64_t)status << 32 | half;
}

#endif
