/* The instructions of the cft path, for cft.cuh. Addresses in shared memory are 32-bit ones.
 *
 * An operation's life: say what its mbarrier is to expect, issue it, submit it, arrive, and wait.
 * It reaches the endpoint through the fabric proxy, and shared memory through the async proxy. */
#ifndef WARPWAY_DETAIL_CFT_PTX_CUH
#define WARPWAY_DETAIL_CFT_PTX_CUH

/* Writes and atomics count one for each 16 bytes; reads count bytes. */
#define WWI_BY_UNITS ".shared::cta.mbarrier::complete_tx::16B.mbarrier::report::fabric"
#define WWI_BY_BYTES ".shared::cta.mbarrier::complete_tx::bytes.mbarrier::report::fabric"

/* Only this layout has room for a report of errors. */
WWI_FN void wwi_fabric_barrier_init(uint32_t barrier) {
    asm volatile("mbarrier.init.layout::v1.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
}

WWI_FN void wwi_fabric_barrier_retire(uint32_t barrier) {
    asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

WWI_FN void wwi_fabric_expect(uint32_t barrier, uint32_t count) {
    asm volatile("mbarrier.expect_tx.relaxed.cta.shared::cta.b64 [%0], %1;" ::"r"(barrier),
                 "r"(count)
                 : "memory");
}

WWI_FN uint64_t wwi_fabric_arrive(uint32_t barrier) {
    uint64_t phase;
    asm volatile("mbarrier.arrive.relaxed.cta.shared::cta.b64 %0, [%1];"
                 : "=l"(phase)
                 : "r"(barrier)
                 : "memory");
    return phase;
}

typedef enum wwi_fabric_outcome {
    WWI_FABRIC_PENDING = 0,
    WWI_FABRIC_DONE = 1,
    WWI_FABRIC_FAILED = 2
} wwi_fabric_outcome;

/* The report means nothing until the phase has completed. */
WWI_FN wwi_fabric_outcome wwi_fabric_poll(uint32_t barrier, uint64_t phase) {
    uint32_t outcome;
    asm volatile("{ .reg .pred over, report;\n"
                 "mbarrier.try_wait.phase_type::primary.acquire.cta.shared::cta.b64 over|report, "
                 "[%1], %2;\n"
                 "selp.u32 %0, 2, 1, report;\n"
                 "selp.u32 %0, %0, 0, over; }"
                 : "=&r"(outcome)
                 : "r"(barrier), "l"(phase)
                 : "memory");
    return (wwi_fabric_outcome)outcome;
}

WWI_FN void wwi_fabric_submit(void) {
    asm volatile("fabric.submit;" ::: "memory");
}

/* Until what this thread has submitted has been read out of shared memory. */
WWI_FN void wwi_fabric_await_reads(void) {
#if WWI_CFT_CUDA >= 1305
    asm volatile("fabric.wait.sync_restrict::read 0;" ::: "memory");
#else
    asm volatile("fabric.wait.sync_restrict::reads;" ::: "memory");
#endif
}

/* Between loads or stores on shared memory and a fabric operation on the same bytes. */
WWI_FN void wwi_fabric_fence_shared(void) {
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* A PE cannot know by which proxy its peer will come, so both of these cover every pair. */
WWI_FN void wwi_fabric_release(void) {
    asm volatile("fence.proxy.generic::fabric.alias.release.sys;\n"
                 "fence.proxy.fabric::generic.alias.release.sys;\n"
                 "fence.proxy.fabric::fabric.alias.release.sys;" ::
                     : "memory");
}

WWI_FN void wwi_fabric_acquire(void) {
    asm volatile("fence.proxy.generic::fabric.alias.acquire.sys;\n"
                 "fence.proxy.fabric::generic.alias.acquire.sys;\n"
                 "fence.proxy.fabric::fabric.alias.acquire.sys;" ::
                     : "memory");
}

WWI_FN void wwi_fabric_put(uint32_t endpoint, bool multicast, uint64_t offset, uint32_t source,
                           uint32_t size, uint32_t barrier) {
#define WWI_ISSUE(form)                                                                            \
    asm volatile("fabric.try_put.async" form WWI_BY_UNITS                                          \
                 ".relaxed.sys.b128 [%0, %1], [%2], %3, [%4];" ::"r"(endpoint),                    \
                 "l"(offset), "r"(source), "r"(size), "r"(barrier)                                 \
                 : "memory")
    if (multicast) {
        WWI_ISSUE(".multimem");
    } else {
        WWI_ISSUE("");
    }
#undef WWI_ISSUE
}

/* Of one unit of 16 bytes, `size` from `first` on. */
WWI_FN void wwi_fabric_put_part(uint32_t endpoint, bool multicast, uint64_t offset, uint32_t source,
                                unsigned first, unsigned size, uint32_t barrier) {
    uint16_t mask = (uint16_t)(((1u << size) - 1) << first);
#define WWI_ISSUE(form)                                                                            \
    asm volatile("fabric.try_put.async" form WWI_BY_UNITS                                          \
                 ".cp_mask.relaxed.sys.b128 [%0, %1], [%2], 16, [%3], %4;" ::"r"(endpoint),        \
                 "l"(offset), "r"(source), "r"(barrier), "h"(mask)                                 \
                 : "memory")
    if (multicast) {
        WWI_ISSUE(".multimem");
    } else {
        WWI_ISSUE("");
    }
#undef WWI_ISSUE
}

WWI_FN void wwi_fabric_get(uint32_t destination, uint32_t endpoint, uint64_t offset, uint32_t size,
                           uint32_t barrier) {
    asm volatile("fabric.try_get.async" WWI_BY_BYTES
                 ".relaxed.sys.b128 [%0], [%1, %2], %3, [%4];" ::"r"(destination),
                 "r"(endpoint), "l"(offset), "r"(size), "r"(barrier)
                 : "memory");
}

/* Of F32, by all 32 threads of a warp, with the same arguments. */
WWI_FN void wwi_fabric_sum(uint32_t destination, uint32_t endpoint, uint64_t offset, uint32_t size,
                           uint32_t barrier) {
    asm volatile(
        "fabric.try_pullred.async.multimem" WWI_BY_BYTES
        ".relaxed.sys.add.f32.sync [%0], [%1, %2], %3, [%4], 0xFFFFFFFF;" ::"r"(destination),
        "r"(endpoint), "l"(offset), "r"(size), "r"(barrier)
        : "memory");
}

#if WWI_CFT_CUDA >= 1304
/* `operands` is the operand; for a compare-and-swap, what is expected, and 16 bytes on the new
 * value. `offset` is a multiple of 16: the manual allows others, but ptxas 13.5 misplaces them. */
WWI_FN void wwi_fabric_atomic(uint32_t result, uint32_t endpoint, uint64_t offset, unsigned size,
                              ww_atomic_op op, uint32_t operands, uint32_t barrier) {
#define WWI_ISSUE(form)                                                                            \
    asm volatile("fabric.try_atom.async" WWI_BY_UNITS ".relaxed.sys" form                          \
                 " [%0, %1], [%2], [%3], [%4];" ::"r"(endpoint),                                   \
                 "l"(offset), "r"(result), "r"(operands), "r"(barrier)                             \
                 : "memory")
#define WWI_CASE(name, form)                                                                       \
    case name:                                                                                     \
        if (size == 4) {                                                                           \
            WWI_ISSUE(form "32");                                                                  \
        } else {                                                                                   \
            WWI_ISSUE(form "64");                                                                  \
        }                                                                                          \
        break;
    switch (op) {
        WWI_CASE(WW_ATOMIC_SET, ".exch.b")
        WWI_CASE(WW_ATOMIC_ADD, ".add.u")
        WWI_CASE(WW_ATOMIC_AND, ".and.b")
        WWI_CASE(WW_ATOMIC_OR, ".or.b")
        WWI_CASE(WW_ATOMIC_XOR, ".xor.b")
        WWI_CASE(WW_ATOMIC_COMPARE_SWAP, ".cas.b")
    }
#undef WWI_CASE
#undef WWI_ISSUE
}
#endif

#undef WWI_BY_UNITS
#undef WWI_BY_BYTES

#endif
