/* The host's codecs are built twice: for any processor of the architecture, and for AVX2.
 * Most loops are written once, in a form that the compiler vectorises for both. */
#ifndef WW_CODEC_SIMD_H
#define WW_CODEC_SIMD_H

#include <stdbool.h>

#include "kernels/codec.h"

/* Such a function takes its caller's instruction set and constant arguments. */
#define WW_INLINE static inline __attribute__((always_inline))

#ifdef __x86_64__
#define WW_AVX2 __attribute__((target("avx2,bmi2")))
static inline bool ww_has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
}
#else
#define WW_AVX2
static inline bool ww_has_avx2(void) {
    return false;
}
#endif

/* As the ww_*_on_host functions. `avx2` requires ww_has_avx2(). */
void ww_pack_using(ww_pack_task *task, bool avx2);
void ww_unpack_using(ww_pack_task *task, bool avx2);
void ww_recast_using(const ww_recast *recast, bool avx2);

#endif
