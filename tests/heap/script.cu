/* Performs scripts through device.cuh. */
#include "kernels.h"
#include "outlined.cuh"

OUTLINE(wwi_put)
OUTLINE(wwi_get)
OUTLINE(wwi_put_signal)
OUTLINE(wwi_put_value)
OUTLINE(wwi_get_value)
OUTLINE(wwi_atomic)
OUTLINE(wwi_wait)
OUTLINE(wwi_test)
OUTLINE(wwi_collect)
#define wwi_put outlined_wwi_put
#define wwi_get outlined_wwi_get
#define wwi_put_signal outlined_wwi_put_signal
#define wwi_put_value outlined_wwi_put_value
#define wwi_get_value outlined_wwi_get_value
#define wwi_atomic outlined_wwi_atomic
#define wwi_wait outlined_wwi_wait
#define wwi_test outlined_wwi_test
#define wwi_collect outlined_wwi_collect

#include <warpway/device.cuh>

#define INLINE static __device__ __forceinline__

namespace {
/* A thread's place in the group that makes a call. */
struct place {
    unsigned member;
    unsigned members;
    char *operand;  /* the group's shared memory */
    uint64_t shift; /* of both addresses, in this repeat */
};
} // namespace

template <ww_scope scope> INLINE void synchronize(const place &here) {
    if constexpr (scope == WW_BLOCK) {
        __syncthreads();
    } else if constexpr (scope == WW_WARP) {
        __syncwarp(0xFFFFFFFFU >> (32 - here.members));
    }
}

static __device__ __noinline__ void copy(const place &here, char *to, const char *from,
                                         uint64_t size) {
#pragma unroll 1
    for (uint64_t i = here.member; i < size; i += here.members) {
        to[i] = from ? from[i] : (char)SCRIBBLE;
    }
}

template <ww_scope scope>
INLINE ww_status move(const ww_pe &pe, const call &c, ww_address address, char *local) {
    switch (c.verb) {
    case PUT:
        return c.nbi ? ww_put_nbi<scope>(pe, address, local, c.size)
                     : ww_put<scope>(pe, address, local, c.size);
    case PUT_TILE:
        return c.nbi ? ww_put_tile_nbi<scope>(pe, address, local, c.tile)
                     : ww_put_tile<scope>(pe, address, local, c.tile);
    case PUT_SIGNAL:
        return ww_put_signal<scope>(pe, address, local, c.size, c.signal);
    case GET:
        return c.nbi ? ww_get_nbi<scope>(pe, local, address, c.size)
                     : ww_get<scope>(pe, local, address, c.size);
    default:
        return ww_get_tile<scope>(pe, local, address, c.tile);
    }
}

/* The group touches the local operand right before and right after the call, with no barrier of
 * its own between: the call promises those. */
template <ww_scope scope>
INLINE ww_status transfer(const ww_pe &pe, const call &c, const place &here) {
    bool puts = c.verb < GET;
    uint64_t pitch = puts ? c.tile.source_pitch : c.tile.destination_pitch;
    uint64_t size = c.tile.rows ? (c.tile.rows - 1) * pitch + c.tile.row_size : 0;
    uint64_t guarded = OPERAND_GUARD + size + OPERAND_GUARD;
    char *local = c.local + here.shift;
    if (c.in_shared) {
        local = here.operand + OPERAND_GUARD + (uintptr_t)c.local % 16;
        copy(here, local - OPERAND_GUARD, c.local - OPERAND_GUARD, guarded);
    }
    ww_status status =
        move<scope>(pe, c, {c.address.endpoint, c.address.offset + here.shift}, local);
    if (c.in_shared && c.nbi && status == WW_OK) {
        status = ww_quiet<scope>(pe);
    }
    if (c.scribbles) {
        copy(here, local, nullptr, size);
    }
    if (c.in_shared) {
        synchronize<scope>(here);
        copy(here, c.local - OPERAND_GUARD, local - OPERAND_GUARD, guarded);
        synchronize<scope>(here);
    }
    return status;
}

template <ww_scope scope, typename T>
INLINE ww_status on_word(uint64_t &result, const ww_pe &pe, const call &c) {
    T word = 0;
    ww_status status = WW_ERR_INVALID;
    if (c.verb == PUT_VALUE) {
        status = ww_put_value<scope>(pe, c.address, (T)c.value);
    } else if (c.verb == GET_VALUE) {
        status = ww_get_value<scope>(&word, pe, c.address);
    } else if constexpr (sizeof(T) >= 4) {
        ww_atomic_op op = (ww_atomic_op)c.op;
        status = c.verb == FETCH
                     ? ww_atomic_fetch<scope>(&word, pe, c.address, op, (T)c.value, (T)c.expected)
                     : ww_atomic<scope>(pe, c.address, op, (T)c.value, (T)c.expected);
    }
    result = word;
    return status;
}

template <ww_scope scope, typename T>
INLINE ww_status watch(uint64_t &result, const ww_pe &pe, const call &c) {
    const T *word = (const T *)c.local;
    if (c.verb == TEST) {
        ww_status status = ww_test<scope>(pe, word, (ww_comparison)c.op, (T)c.value);
        result = status == WW_OK;
        return status == WW_PENDING ? WW_OK : status;
    }
    T seen = 0;
    ww_status status =
        ww_wait_until<scope>(pe, word, (ww_comparison)c.op, (T)c.value, c.who, &seen);
    result = (uint64_t)seen & ~0ULL >> (64 - 8 * sizeof(T));
    return status;
}

template <ww_scope scope>
INLINE ww_status watch_any(uint64_t &result, const ww_pe &pe, const call &c) {
    switch (c.dtype) {
    case WW_DTYPE_U8:
        return watch<scope, uint8_t>(result, pe, c);
    case WW_DTYPE_I8:
        return watch<scope, int8_t>(result, pe, c);
    case WW_DTYPE_U16:
        return watch<scope, uint16_t>(result, pe, c);
    case WW_DTYPE_I16:
        return watch<scope, int16_t>(result, pe, c);
    case WW_DTYPE_U32:
        return watch<scope, uint32_t>(result, pe, c);
    case WW_DTYPE_I32:
        return watch<scope, int32_t>(result, pe, c);
    case WW_DTYPE_I64:
        return watch<scope, int64_t>(result, pe, c);
    default:
        return watch<scope, uint64_t>(result, pe, c);
    }
}

template <ww_scope scope> INLINE ww_status collect(const ww_pe &pe, const call &c) {
    ww_reduce_op op = (ww_reduce_op)c.op;
    switch (c.verb) {
    case BROADCAST:
        return ww_broadcast<scope>(pe, c.team, c.local, c.source, c.size, c.who, c.lane);
    case BROADCAST_TILE:
        return ww_broadcast_tile<scope>(pe, c.team, c.local, c.source, c.tile, c.who, c.lane);
    case ALL_GATHER:
        return ww_all_gather<scope>(pe, c.team, c.local, c.source, c.size, c.lane);
    case ALL_GATHER_TILE:
        return ww_all_gather_tile<scope>(pe, c.team, c.local, c.source, c.tile, c.size, c.lane);
    case ALL_TO_ALL:
        return ww_all_to_all<scope>(pe, c.team, c.local, c.source, c.size, c.lane);
    case ALL_REDUCE:
        return ww_all_reduce<scope>(pe, c.team, c.local, c.source, c.size, c.dtype, op, c.lane);
    case REDUCE_SCATTER:
        return ww_reduce_scatter<scope>(pe, c.team, c.local, c.source, c.size, c.dtype, op, c.lane);
    case REDUCE_TILE:
        return ww_reduce_tile<scope>(pe, c.team, c.local, c.source, c.tile, c.dtype, op, c.who,
                                     c.lane);
    default:
        return ww_barrier<scope>(pe, c.team, c.lane);
    }
}

INLINE uint64_t ask(const ww_pe &pe, const call &c) {
    switch (c.verb) {
    case PAUSE:
        for (uint64_t slept = 0; slept < c.value; slept += 10) {
            __nanosleep(10000);
        }
        return 0;
    case POINTER:
        return (uintptr_t)ww_pointer(pe, c.local, c.who);
    case TEAM_SIZE:
        return ww_team_size(pe, c.team);
    case TEAM_PE:
        return ww_team_pe(pe, c.team, c.who);
    default:
        return ww_team_rank(pe, c.team, c.who);
    }
}

template <ww_scope scope>
static __device__ __noinline__ ww_status perform(uint64_t &result, const ww_pe &pe, const call &c,
                                                 const place &here) {
    if (c.verb <= GET_TILE) {
        return transfer<scope>(pe, c, here);
    }
    switch (c.verb) {
    case PUT_VALUE:
    case GET_VALUE:
    case ATOMIC:
    case FETCH:
        return c.size == 1   ? on_word<scope, uint8_t>(result, pe, c)
               : c.size == 2 ? on_word<scope, uint16_t>(result, pe, c)
               : c.size == 4 ? on_word<scope, uint32_t>(result, pe, c)
                             : on_word<scope, uint64_t>(result, pe, c);
    case SIGNAL:
        return ww_send_signal<scope>(pe, c.signal);
    case WAIT:
    case TEST:
        return watch_any<scope>(result, pe, c);
    case FENCE:
        return ww_fence<scope>(pe);
    case QUIET:
        return ww_quiet<scope>(pe);
    default:
        if (c.verb >= BARRIER) {
            return collect<scope>(pe, c);
        }
        result = ask(pe, c);
        return WW_OK;
    }
}

static __global__ void __launch_bounds__(1024) run_script(ww_pe pe, script *all, actor shape) {
    extern __shared__ __align__(128) char shared[];
    if (!pe.base) {
        return;
    }
    unsigned threads = blockDim.x * blockDim.y * blockDim.z;
    unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    unsigned width = shape.way == BY_THREAD ? 1 : shape.way == BY_WARP ? 32 : threads;
    unsigned groups = (threads + width - 1) / width;
    unsigned group = thread / width;
    unsigned room = OPERAND_ROOM / groups / 16 * 16;
    place own = {thread % width, min(width, threads - group * width), &shared[(size_t)group * room],
                 0};
    place block = {thread, threads, shared, 0};

    ww_status given = WW_OK;
    if (shape.donation) {
        given = ww_smem_give(pe, shared + OPERAND_ROOM + shape.donation_offset, shape.donation);
    }
    unsigned failed = WW_OK;
    for (unsigned repeat = 0; repeat < all->repeats && !failed; repeat++) {
        own.shift = block.shift = repeat * all->stride;
        for (int i = all->first[blockIdx.x * groups + group]; i >= 0; i = all->calls[i].next) {
            if ((unsigned)i >= all->count && repeat + 1 < all->repeats) {
                continue; /* the closing quiet */
            }
            call &c = all->calls[i];
            uint64_t result = 0;
            unsigned status = c.whole_block || shape.way == BY_BLOCK
                                  ? perform<WW_BLOCK>(result, pe, c, c.whole_block ? block : own)
                              : shape.way == BY_WARP ? perform<WW_WARP>(result, pe, c, own)
                                                     : perform<WW_THREAD>(result, pe, c, own);
            failed |= status;
            atomicOr(&c.status, status);
            atomicOr(&c.status_complement, ~status);
            if (status == WW_OK) {
                atomicOr((unsigned long long *)&c.result, result);
                atomicOr((unsigned long long *)&c.result_complement, ~result);
            }
        }
    }
    if (shape.donation) {
        atomicOr(&all->smem_status, (unsigned)(given == WW_OK ? ww_smem_release(pe) : given));
    }
}

const void *script_kernel(void) {
    return (const void *)run_script;
}

unsigned smem_ask(int amount) {
    return ww_smem_ask((ww_smem_amount)amount);
}
