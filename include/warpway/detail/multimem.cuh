/* NVLS: one store reaches every member of a team, and one load sums their copies, in the switch.
 * machine.cuh includes this. Addresses, pitches and sizes of rows are multiples of 16.
 *
 * A multicast address is an alias of the ordinary ones. Accesses through the two are ordered only
 * if a proxy fence lies between them, wherever on the chain of synchronisation. So each function
 * here begins and ends with one, and code that uses ordinary addresses needs none. */
#ifndef WARPWAY_DETAIL_MULTIMEM_CUH
#define WARPWAY_DETAIL_MULTIMEM_CUH

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900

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
    uint64_t across = tile.row_size / 16;
    uint64_t count = tile.rows * across;
    uint64_t width = wwi_width(scope);
    wwi_nvls_fence();
    for (uint64_t first = wwi_rank(scope); first < count; first += WWI_NVLS_DEPTH * width) {
        uint4 units[WWI_NVLS_DEPTH];
        char *places[WWI_NVLS_DEPTH];
#pragma unroll
        for (int i = 0; i < WWI_NVLS_DEPTH; i++) {
            uint64_t unit = first + i * width;
            if (unit < count) {
                uint64_t row = unit < across ? 0 : unit / across;
                uint64_t column = (unit - row * across) * 16;
                const char *from = source + row * tile.source_pitch + column;
                units[i] = from_team ? wwi_nvls_sum_16(from, dtype) : *(const uint4 *)from;
                places[i] = destination + row * tile.destination_pitch + column;
            }
        }
#pragma unroll
        for (int i = 0; i < WWI_NVLS_DEPTH && first + i * width < count; i++) {
            if (to_team) {
                wwi_nvls_store_16(places[i], units[i]);
            } else {
                *(uint4 *)places[i] = units[i];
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

#else

/* route.h sends nothing here before SM90. */
WWI_FN void wwi_nvls_put(ww_scope, char *, const char *, ww_tile) {
    __trap();
}

WWI_FN void wwi_nvls_store(char *, uint64_t) {
    __trap();
}

WWI_FN void wwi_nvls_reduce(ww_scope, char *, bool, const char *, ww_tile, ww_dtype) {
    __trap();
}

#endif

#endif
