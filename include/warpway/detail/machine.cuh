/* All that the shared headers need of the GPU. */
#ifndef WARPWAY_DETAIL_MACHINE_CUH
#define WARPWAY_DETAIL_MACHINE_CUH

#include <warpway/detail/primitives.cuh>

#include <warpway/detail/copy.cuh>
#include <warpway/detail/fault.h>
#include <warpway/detail/route.h>
#include <warpway/detail/tma.cuh>

#include <warpway/detail/cft.cuh>
#include <warpway/detail/multimem.cuh>

WWI_FN void wwi_add_machine_facts(wwi_facts *facts, const ww_pe *pe, const void *local) {
    facts->sm = WWI_SM;
    facts->cuda = WWI_CFT_CUDA;
    facts->donated = pe->smem != nullptr;
    facts->threads = wwi_width(facts->scope);
    facts->staging = wwi_staging_of(pe, facts->scope).size;
    facts->whole_warp = wwi_width(facts->scope) >= 32;
    if (local) {
        facts->local_is_shared = __isShared(local);
        /* Neither engine reaches a thread's stack or constants. */
        facts->address_bits |= !facts->local_is_shared && !__isGlobal(local);
    }
}

/* Completes what the group's threads have left under way. The group has yet to converge. */
WWI_FN ww_status wwi_drain([[maybe_unused]] const ww_pe *pe, [[maybe_unused]] ww_scope scope) {
#if WWI_SM >= 90
    if (pe->smem) {
        wwi_tma_drain();
    }
#endif
#if WWI_HAS_CFT
    return wwi_cft_drain(pe, scope);
#else
    return WW_OK;
#endif
}

WWI_FN ww_status wwi_smem_give(ww_pe *pe, char *smem, uint32_t size) {
    if (pe->smem || !__isShared(smem) || wwi_shared_address(smem) % 16 != 0 ||
        size < WWI_SMEM_HEADER) {
        return wwi_refuse(pe, WWI_BAD_SMEM, WWI_GIVE_SMEM, pe->number);
    }
    pe->smem = smem;
    pe->smem_size = size;
    wwi_converge(WW_BLOCK);
#if WWI_SM >= 90
    wwi_tma_switch(pe, true);
    wwi_tma_fence();
#endif
#if WWI_HAS_CFT
    wwi_cft_start(pe);
#endif
    wwi_converge(WW_BLOCK);
    return WW_OK;
}

WWI_FN ww_status wwi_smem_release(ww_pe *pe) {
    if (!pe->smem) {
        return WW_OK;
    }
    ww_status status = wwi_drain(pe, WW_BLOCK);
    wwi_converge(WW_BLOCK);
#if WWI_SM >= 90
    wwi_tma_switch(pe, false);
#endif
#if WWI_HAS_CFT
    wwi_cft_stop(pe);
#endif
    wwi_converge(WW_BLOCK);
    pe->smem = nullptr;
    pe->smem_size = 0;
    return status;
}

template <typename T> WWI_FN uint64_t wwi_bits(T value) {
    static_assert(sizeof(T) == 1 || sizeof(T) == 2 || sizeof(T) == 4 || sizeof(T) == 8,
                  "a word has 1, 2, 4 or 8 bytes");
    uint64_t bits = 0;
    memcpy(&bits, (const void *)&value, sizeof value);
    return bits;
}

template <typename T> WWI_FN T wwi_from_bits(uint64_t bits) {
    T value;
    memcpy((void *)&value, &bits, sizeof value);
    return value;
}

template <typename T> struct wwi_integer {
    static_assert((T)0.5 == 0, "waits and atomics take integers");
    typedef T type;
    static constexpr bool is_signed = (T)-1 < (T)1;
    static constexpr ww_dtype dtype = sizeof(T) == 1   ? (is_signed ? WW_DTYPE_I8 : WW_DTYPE_U8)
                                      : sizeof(T) == 2 ? (is_signed ? WW_DTYPE_I16 : WW_DTYPE_U16)
                                      : sizeof(T) == 4 ? (is_signed ? WW_DTYPE_I32 : WW_DTYPE_U32)
                                                       : (is_signed ? WW_DTYPE_I64 : WW_DTYPE_U64);
};

#endif
