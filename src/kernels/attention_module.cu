/* The kernels that compute over a KV store. Before SM80, those that need its tensor cores are
 * empty, and the host refuses to launch them. */
#include "kernels/merge.cuh"
#include "kernels/top_k.cuh"

#if WW_HAS_ATTENTION
#include "kernels/attend.cuh"
#include "kernels/score.cuh"
#define IF_ATTENTION(...) __VA_ARGS__
#else
#define IF_ATTENTION(...)
#endif

extern "C" __global__ void __launch_bounds__(32 * WW_SCORE_WARPS)
    ww_score(const __grid_constant__ ww_score_job job) {
    IF_ATTENTION(score(job));
}

#define WW_ATTEND_KERNEL(name, head_size, dtype)                                                   \
    extern "C" __global__ void __launch_bounds__(32 * WW_ATTEND_WARPS, 1)                          \
        ww_attend_##name##_##head_size(const __grid_constant__ ww_attend_job job) {                \
        IF_ATTENTION(attend<head_size, dtype>(job));                                               \
    }

#define WW_ATTEND_KERNELS(name, dtype)                                                             \
    WW_ATTEND_KERNEL(name, 64, dtype)                                                              \
    WW_ATTEND_KERNEL(name, 128, dtype)                                                             \
    WW_ATTEND_KERNEL(name, 256, dtype)

WW_ATTEND_KERNELS(bf16, WW_DTYPE_BF16)
WW_ATTEND_KERNELS(f16, WW_DTYPE_F16)
WW_ATTEND_KERNELS(fp8, WW_DTYPE_F8_E4M3)
