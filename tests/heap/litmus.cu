/* The litmus tests in kernels. Each block plays one copy, and its size gives the scope. */
#include "kernels.h"
#include "outlined.cuh"

OUTLINE(wwi_collect)
#define wwi_collect outlined_wwi_collect

#include <warpway/device.cuh>

namespace {
template <ww_scope scope> struct player {
    ww_pe pe;
    int number;
    unsigned member;
    unsigned members;
    ww_status status;
    uint64_t violations;
};
} // namespace

#define ROUTINE template <ww_scope scope> static __device__ __forceinline__
#define PLAYER player<scope>

ROUTINE void keep(PLAYER *p, ww_status status) {
    p->status = p->status == WW_OK ? status : p->status;
}

ROUTINE void put_value(PLAYER *p, uint64_t *word, int pe, uint64_t value) {
    keep(p, ww_put_value<scope>(p->pe, ww_at(p->pe, word, pe), value));
}

ROUTINE uint64_t read_own(PLAYER *p, const uint64_t *word) {
    uint64_t value = 0;
    keep(p, ww_get_value<scope>(&value, p->pe, ww_at(p->pe, word, p->number)));
    return value;
}

ROUTINE void put_nbi(PLAYER *p, uint64_t *to, int pe, const uint64_t *from, uint64_t words) {
    keep(p, ww_put_nbi<scope>(p->pe, ww_at(p->pe, to, pe), from, words * 8));
}

ROUTINE void put_signal(PLAYER *p, uint64_t *to, int pe, const uint64_t *from, uint64_t words,
                        uint64_t *flag, ww_atomic_op op, uint64_t value) {
    ww_signal signal = {ww_at(p->pe, flag, pe), op, value};
    keep(p, ww_put_signal<scope>(p->pe, ww_at(p->pe, to, pe), from, words * 8, signal));
}

ROUTINE void get(PLAYER *p, uint64_t *to, const uint64_t *from, int pe, uint64_t words) {
    keep(p, ww_get<scope>(p->pe, to, ww_at(p->pe, from, pe), words * 8));
}

ROUTINE void order(PLAYER *p, bool quiet) {
    keep(p, quiet ? ww_quiet<scope>(p->pe) : ww_fence<scope>(p->pe));
}

ROUTINE uint64_t wait_for(PLAYER *p, const uint64_t *word, uint64_t least, int from) {
    uint64_t seen = 0;
    keep(p, ww_wait_until<scope>(p->pe, word, WW_GE, least, from, &seen));
    return seen;
}

ROUTINE uint64_t atomic(PLAYER *p, uint64_t *word, ww_atomic_op op, uint64_t operand) {
    uint64_t old = 0;
    keep(p, ww_atomic_fetch<scope>(&old, p->pe, ww_at(p->pe, word, 0), op, operand));
    return old;
}

ROUTINE void barrier(PLAYER *p, ww_team team) {
    keep(p, ww_barrier<scope>(p->pe, team, blockIdx.x));
}

ROUTINE void sum(PLAYER *p, ww_team team, uint64_t *to, const uint64_t *from, uint64_t words) {
    keep(p, ww_all_reduce<scope>(p->pe, team, to, from, words, WW_DTYPE_U64, WW_SUM, blockIdx.x));
}

ROUTINE void dawdle(PLAYER *, unsigned cycles) {
    for (long long end = clock64() + cycles; clock64() < end;) {
    }
}

/* The group is the whole block, and must leave the loop as one. */
ROUTINE void relax(PLAYER *p, unsigned tries) {
    if (tries % 4096 == 0 && __syncthreads_or(ww_failure(p->pe) != WW_OK)) {
        keep(p, WW_ERR_PEER);
    }
}

#include "litmus_rounds.h"

ROUTINE void take_part(const ww_pe &pe, const litmus &t, verdict *result) {
    PLAYER p = {pe, pe.number, threadIdx.x, blockDim.x, WW_OK, 0};
    uint64_t rounds = play(&p, &t, t.cells + blockIdx.x);
    atomicAdd(&result->violations, p.violations);
    atomicAdd(&result->rounds, threadIdx.x == 0 ? rounds : 0);
    atomicMax(&result->status, (unsigned)p.status);
}

static __global__ void run_litmus(ww_pe pe, litmus t, verdict *result) {
    extern __shared__ __align__(128) char shared[];
    if (!pe.base) {
        return;
    }
    if (t.donation) {
        atomicMax(&result->status, (unsigned)ww_smem_give(pe, shared, t.donation));
    }
    if (blockDim.x == 1) {
        take_part<WW_THREAD>(pe, t, result);
    } else if (blockDim.x == 32) {
        take_part<WW_WARP>(pe, t, result);
    } else {
        take_part<WW_BLOCK>(pe, t, result);
    }
    if (t.donation) {
        atomicMax(&result->status, (unsigned)ww_smem_release(pe));
    }
}

const void *litmus_kernel(void) {
    return (const void *)run_litmus;
}
