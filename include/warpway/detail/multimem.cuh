/* NVLS: one store reaches every member of a team, and one load sums their copies, in the switch.
 * Addresses, pitches and sizes of rows are multiples of 16.
 *
 * A multicast address is an alias of the ordinary ones. Accesses through the two are ordered only
 * if a proxy fence lies between them, wherever on the chain of synchronisation. So each function
 * here begins and ends with one, and code that uses ordinary addresses needs none. */
#ifndef WARPWAY_DETAIL_MULTIMEM_CUH
#define WARPWAY_DETAIL_MULTIMEM_CUH

#include <warpway/detail/primitives.cuh>
#include <warpway/detail/walk.h>

#define WWI_HAS_NVLS (WWI_SM >= 90)

#if WWI_HAS_NVLS

WWI_FN void wwi_nvls_fence(void) {
    asm volatile("fence.proxy.alias;" ::: "memory");
}

/* Only floating-point types have a vector form. A store keeps their bits. */
WWI_FN void wwi_nvls_store_16(char *address, uint4 bits) {
    asm volatile("multimem.st.relaxed.sys.global.v4.f32 [%0], {%1, %2, %3, %4};" ::"l"(
                     __cvta_generic_to_global(address)),
                 "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w)
                 : "memory");
}

WWI_FN uint4 wwi_nvls_sum_16(const char *address, ww_dtype dtype) {
    uint4 sum;
#define WWI_LOAD(form)                                                                             \
    asm volatile("multimem.ld_reduce.relaxed.sys.global.add" form " {%0, %1, %2, %3}, [%4];"       \
                 : "=r"(sum.x), "=r"(sum.y), "=r"(sum.z), "=r"(sum.w)                              \
                 : "l"(__cvta_generic_to_global(address))                                          \
                 : "memory")
    if (dtype == WW_DTYPE_F16) {
        WWI_LOAD(".acc::f32.v4.f16x2");
    } else if (dtype == WW_DTYPE_BF16) {
        WWI_LOAD(".acc::f32.v4.bf16x2");
    } else {
        WWI_LOAD(".v4.f32");
    }
#undef WWI_LOAD
    return sum;
}

/* Loads in flight for each thread: a sum takes a round trip through the switch. */
#define WWI_NVLS_DEPTH 4

WWI_FN void wwi_nvls_move(ww_scope scope, char *destination, bool to_team, const char *source,
                          bool from_team, ww_tile tile, ww_dtype dtype) {
    wwi_nvls_fence();
    wwi_walk walk = wwi_walk_start(tile.row_size / 16, wwi_rank(scope), wwi_width(scope));
    WWI_ROLLED
    while (walk.row < tile.rows) {
        uint4 units[WWI_NVLS_DEPTH];
        wwi_walk ahead = walk;
        WWI_UNROLL
        for (int i = 0; i < WWI_NVLS_DEPTH && ahead.row < tile.rows; i++, wwi_walk_on(&ahead)) {
            const char *from = source + ahead.row * tile.source_pitch + ahead.column * 16;
            units[i] = from_team ? wwi_nvls_sum_16(from, dtype) : wwi_read((const uint4 *)from);
        }
        WWI_UNROLL
        for (int i = 0; i < WWI_NVLS_DEPTH && walk.row < tile.rows; i++, wwi_walk_on(&walk)) {
            char *to = destination + walk.row * tile.destination_pitch + walk.column * 16;
            if (to_team) {
                wwi_nvls_store_16(to, units[i]);
            } else {
                *(uint4 *)to = units[i];
            }
        }
    }
    wwi_nvls_fence();
}

WWI_FN void wwi_nvls_put(ww_scope scope, char *multicast_destination, const char *source,
                         ww_tile tile) {
    wwi_nvls_move(scope, multicast_destination, true, source, false, tile, WW_DTYPE_U8);
}

WWI_FN void wwi_nvls_store(char *multicast_address, uint64_t word) {
    wwi_nvls_fence();
    asm volatile("multimem.st.relaxed.sys.global.b64 [%0], %1;" ::"l"(
                     __cvta_generic_to_global(multicast_address)),
                 "l"(word)
                 : "memory");
    wwi_nvls_fence();
}

WWI_FN void wwi_nvls_reduce(ww_scope scope, char *destination, bool destination_is_multicast,
                            const char *multicast_source, ww_tile tile, ww_dtype dtype) {
    wwi_nvls_move(scope, destination, destination_is_multicast, multicast_source, true, tile,
                  dtype);
}

#endif

#endif
