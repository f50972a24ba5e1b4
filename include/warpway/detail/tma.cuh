/* Copies by TMA, the bulk-async engine of SM90 and later. One thread of the group drives it.
 * A call ends with the stages free and its mbarriers at rest; only their phases carry over. */
#ifndef WARPWAY_DETAIL_TMA_CUH
#define WARPWAY_DETAIL_TMA_CUH

#include <warpway/detail/primitives.cuh>

typedef struct wwi_staging {
    char *start;
    uint32_t size;
} wwi_staging;

/* A block has all the stages and a warp an equal share. They cannot clash, since a block's call
 * needs all of its warps. */
WWI_FN wwi_staging wwi_staging_of(const ww_pe *pe, ww_scope scope) {
    if (!pe->smem || scope == WW_THREAD) {
        return {nullptr, 0};
    }
    uint32_t header = WWI_SMEM_HEADER - (wwi_shared_address(pe->smem) + WWI_SMEM_HEADER) % 128;
    uint32_t sharers = scope == WW_BLOCK ? 1 : (wwi_width(WW_BLOCK) + 31) / 32;
    uint32_t size = (pe->smem_size - WWI_SMEM_HEADER) / sharers & ~127U;
    uint32_t before = scope == WW_BLOCK ? 0 : wwi_thread_in_block() / 32 * size;
    return {pe->smem + header + before, size};
}

#if WWI_SM >= 90

/* TMA does not pass through the proxy that loads and stores do. Every thread whose accesses a copy
 * must follow runs this, and then the group converges. */
WWI_FN void wwi_tma_fence(void) {
    asm volatile("fence.proxy.async.global;" ::: "memory");
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

/* Completes the stores that this thread has started. */
WWI_FN void wwi_tma_drain(void) {
    asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
    asm volatile("fence.proxy.async.global;" ::: "memory");
}

/* A warp's mbarriers, which serve its block too if it is the first. */
typedef struct wwi_barriers {
    uint64_t barriers[WWI_MAX_STAGES];
    uint64_t phases; /* a bit for each: the one that its next load completes */
} wwi_barriers;

WWI_FN wwi_barriers *wwi_own_barriers(const ww_pe *pe) {
    wwi_barriers *own = (wwi_barriers *)pe->smem + (wwi_thread_in_block() / 32);
    __builtin_assume(__isShared(own));
    return own;
}

/* By the whole block, when it gives and releases its shared memory. */
WWI_FN void wwi_tma_switch(const ww_pe *pe, bool on) {
    wwi_barriers *own = wwi_own_barriers(pe);
    WWI_ROLLED
    for (unsigned i = wwi_rank(WW_WARP); i < WWI_MAX_STAGES; i += wwi_width(WW_WARP)) {
        uint32_t barrier = wwi_shared_address(&own->barriers[i]);
        if (on) {
            asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
        } else {
            asm volatile("mbarrier.inval.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
        }
    }
    if (wwi_rank(WW_WARP) == 0) {
        own->phases = 0;
    }
}

WWI_FN void wwi_barrier_expect(uint32_t barrier, uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

/* It waits for a load alone, which like any load arrives or faults; so it has no deadline. */
WWI_FN void wwi_barrier_wait(uint32_t barrier, uint32_t phase) {
    uint32_t done = 0;
    while (!done) {
        asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; "
                     "selp.u32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(barrier), "r"(phase)
                     : "memory");
    }
}

WWI_FN void wwi_bulk_load(uint32_t shared, const char *global, uint32_t size, uint32_t barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
            "r"(shared),
        "l"(global), "r"(size), "r"(barrier)
        : "memory");
}

WWI_FN void wwi_bulk_store(char *global, uint32_t shared, uint32_t size) {
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(global),
                 "r"(shared), "r"(size)
                 : "memory");
}

WWI_FN void wwi_bulk_commit(void) {
    asm volatile("cp.async.bulk.commit_group;" ::: "memory");
}

/* Goes through a tile in pieces of at most a stage. */
typedef struct wwi_cursor {
    uint64_t row;
    uint64_t column;
} wwi_cursor;

WWI_FN uint32_t wwi_next_piece(uint64_t *offset, wwi_cursor *cursor, uint64_t row_size,
                               uint64_t pitch, uint32_t most) {
    uint32_t size = (uint32_t)wwi_least(row_size - cursor->column, most);
    *offset = (cursor->row * pitch) + cursor->column;
    cursor->column += size;
    if (cursor->column == row_size) {
        *cursor = {cursor->row + 1, 0};
    }
    return size;
}

/* Global to global. Every stage but the one being stored has a load in flight. */
WWI_OUTLINED void wwi_tma_stage(char *destination, const char *source, ww_tile tile,
                                wwi_barriers *own, uint32_t stages, uint32_t room) {
    uint32_t barriers = wwi_shared_address(own);
    uint32_t phases = (uint32_t)own->phases;
    /* A piece costs its driver about 0.2 us, so small stages are worse than few. */
    uint32_t count = room >= WWI_SMEM_RECOMMENDED ? WWI_MAX_STAGES : room >= 16384 ? 4 : 2;
    uint32_t stage_size = room / count & ~127U;
    wwi_cursor loads = {};
    wwi_cursor stores = {};
    uint64_t offset = 0;
    auto load = [&](uint32_t stage) {
        uint32_t size =
            wwi_next_piece(&offset, &loads, tile.row_size, tile.source_pitch, stage_size);
        wwi_barrier_expect(barriers + (8 * stage), size);
        wwi_bulk_load(stages + (stage * stage_size), source + offset, size, barriers + (8 * stage));
    };
    WWI_ROLLED
    for (uint32_t stage = 0; stage < count && loads.row < tile.rows; stage++) {
        load(stage);
    }
    uint32_t previous = count;
    WWI_ROLLED
    for (uint32_t stage = 0; stores.row < tile.rows; stage = (stage + 1) & (count - 1)) {
        uint32_t size =
            wwi_next_piece(&offset, &stores, tile.row_size, tile.destination_pitch, stage_size);
        wwi_barrier_wait(barriers + (8 * stage), phases >> stage & 1);
        phases ^= 1U << stage;
        wwi_bulk_store(destination + offset, stages + (stage * stage_size), size);
        wwi_bulk_commit();
        if (previous < count && loads.row < tile.rows) {
            asm volatile("cp.async.bulk.wait_group.read 1;" ::: "memory");
            load(previous);
        }
        previous = stage;
    }
    asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory");
    own->phases = phases;
}

WWI_FN void wwi_tma_from_shared(char *destination, uint32_t source, ww_tile tile) {
    WWI_ROLLED
    for (uint64_t row = 0; row < tile.rows; row++) {
        wwi_bulk_store(destination + (row * tile.destination_pitch),
                       source + (uint32_t)(row * tile.source_pitch), (uint32_t)tile.row_size);
    }
    wwi_bulk_commit();
}

WWI_FN void wwi_tma_to_shared(uint32_t destination, const char *source, ww_tile tile,
                              wwi_barriers *own) {
    uint32_t barrier = wwi_shared_address(own);
    wwi_barrier_expect(barrier, (uint32_t)(tile.rows * tile.row_size));
    WWI_ROLLED
    for (uint64_t row = 0; row < tile.rows; row++) {
        wwi_bulk_load(destination + (uint32_t)(row * tile.destination_pitch),
                      source + (row * tile.source_pitch), (uint32_t)tile.row_size, barrier);
    }
    wwi_barrier_wait(barrier, own->phases & 1);
    own->phases ^= 1;
}

/* Without `complete`, stores to global memory may still be under way. */
WWI_FN void wwi_tma_copy(const ww_pe *pe, ww_scope scope, char *destination, const char *source,
                         ww_tile tile, bool complete) {
    wwi_tma_fence();
    wwi_converge(scope);
    if (wwi_rank(scope) != 0) {
        return;
    }
    wwi_barriers *barriers = wwi_own_barriers(pe);
    if (__isShared(destination)) {
        wwi_tma_to_shared(wwi_shared_address(destination), source, tile, barriers);
        return;
    }
    if (__isShared(source)) {
        wwi_tma_from_shared(destination, wwi_shared_address(source), tile);
    } else {
        wwi_staging staging = wwi_staging_of(pe, scope);
        wwi_tma_stage(destination, source, tile, barriers, wwi_shared_address(staging.start),
                      staging.size);
    }
    if (complete) {
        wwi_tma_drain();
    }
}

#endif
#endif
