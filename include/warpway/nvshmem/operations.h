/* NVSHMEM's operations by name. A name is a family, a type and a form; its body is one call into
 * host.h or kernel.cuh. */
#ifndef WARPWAY_NVSHMEM_OPERATIONS_H
#define WARPWAY_NVSHMEM_OPERATIONS_H

#include <warpway/nvshmem/host.h>
#ifdef __CUDACC__
#include <warpway/nvshmem/wait_sets.cuh>
#endif

/* Forms. Each has a macro for a function's head, and one for the call in its body. */

#define WWI_HEAD_PLAIN(R, name, ...) WWI_SHMEM_ANYWHERE R nvshmem_##name(__VA_ARGS__)
#define WWI_HEAD_STREAM(R, name, ...)                                                              \
    static inline R nvshmemx_##name##_on_stream(__VA_ARGS__, wwi_shmem_stream stream)
#define WWI_HEAD_WARP(R, name, ...) WWI_SHMEM_DEVICE R nvshmemx_##name##_warp(__VA_ARGS__)
#define WWI_HEAD_BLOCK(R, name, ...) WWI_SHMEM_DEVICE R nvshmemx_##name##_block(__VA_ARGS__)

#ifdef __CUDA_ARCH__
#define WWI_HERE(name) wwi_kernel_##name
#define WWI_CALL_PLAIN(name, ...) wwi_kernel_##name<WW_THREAD>(__VA_ARGS__)
#define WWI_CALL_BARE(name) wwi_kernel_##name<WW_THREAD>()
#else
#define WWI_HERE(name) wwi_host_##name
#define WWI_CALL_PLAIN(name, ...) wwi_host_##name(__VA_ARGS__, WW_BLOCKING)
#define WWI_CALL_BARE(name) wwi_host_##name(WW_BLOCKING)
#endif
#define WWI_CALL_STREAM(name, ...) wwi_host_##name(__VA_ARGS__, stream)
#define WWI_CALL_WARP(name, ...) wwi_kernel_##name<WW_WARP>(__VA_ARGS__)
#define WWI_CALL_BLOCK(name, ...) wwi_kernel_##name<WW_BLOCK>(__VA_ARGS__)

#define WWI_HOST_FORMS(FAMILY, ...) FAMILY(PLAIN, __VA_ARGS__) FAMILY(STREAM, __VA_ARGS__)
#ifdef __CUDACC__
#define WWI_ALL_FORMS(FAMILY, ...)                                                                 \
    WWI_HOST_FORMS(FAMILY, __VA_ARGS__) FAMILY(WARP, __VA_ARGS__) FAMILY(BLOCK, __VA_ARGS__)
#else
#define WWI_ALL_FORMS WWI_HOST_FORMS
#define WWI_SHMEM_SETS(N, T)
#endif

/* Families. F is the form, N the name of the type T, and `width` the size of an element. */

// clang-format off
#define WWI_TRANSFERS(F, put_name, get_name, suffix, nbi, T, width)                                \
    WWI_HEAD_##F(void, put_name##suffix, T *to, const T *from, size_t count, int pe) {             \
        WWI_CALL_##F(put, to, from, wwi_shmem_bytes(count, width), pe, nbi);                       \
    }                                                                                              \
    WWI_HEAD_##F(void, get_name##suffix, T *to, const T *from, size_t count, int pe) {             \
        WWI_CALL_##F(get, to, from, wwi_shmem_bytes(count, width), pe, nbi);                       \
    }                                                                                              \
    WWI_HEAD_##F(void, put_name##_signal##suffix, T *to, const T *from, size_t count,              \
                 uint64_t *word, uint64_t value, int op, int pe) {                                 \
        WWI_CALL_##F(put_signal, to, from, wwi_shmem_bytes(count, width), word, value, op, pe,     \
                     nbi);                                                                         \
    }

#define WWI_STRIDED(F, put_name, get_name, T, width)                                               \
    WWI_HEAD_##F(void, put_name, T *to, const T *from, ptrdiff_t to_stride,                        \
                 ptrdiff_t from_stride, size_t count, int pe) {                                    \
        WWI_CALL_##F(put_tile, to, from, wwi_shmem_strided(count, width, to_stride, from_stride),  \
                     pe);                                                                          \
    }                                                                                              \
    WWI_HEAD_##F(void, get_name, T *to, const T *from, ptrdiff_t to_stride,                        \
                 ptrdiff_t from_stride, size_t count, int pe) {                                    \
        WWI_CALL_##F(get_tile, to, from, wwi_shmem_strided(count, width, to_stride, from_stride),  \
                     pe);                                                                          \
    }

#define WWI_SCALARS(F, N, T)                                                                       \
    WWI_HEAD_##F(void, N##_p, T *to, const T value, int pe) {                                      \
        WWI_CALL_##F(put_value, to, &value, sizeof(T), pe);                                        \
    }                                                                                              \
    WWI_HEAD_##F(T, N##_g, const T *from, int pe) {                                                \
        T value;                                                                                   \
        WWI_CALL_##F(get_value, &value, from, sizeof(T), pe);                                      \
        return value;                                                                              \
    }

#define WWI_EXCHANGES(F, prefix, suffix, T, width)                                                 \
    WWI_HEAD_##F(int, prefix##broadcast##suffix, nvshmem_team_t team, T *to, const T *from,        \
                 size_t count, int root) {                                                         \
        WWI_CALL_##F(broadcast, team, to, from, wwi_shmem_bytes(count, width), root);              \
        return 0;                                                                                  \
    }                                                                                              \
    WWI_HEAD_##F(int, prefix##fcollect##suffix, nvshmem_team_t team, T *to, const T *from,         \
                 size_t count) {                                                                   \
        WWI_CALL_##F(all_gather, team, to, from, wwi_shmem_bytes(count, width));                   \
        return 0;                                                                                  \
    }                                                                                              \
    WWI_HEAD_##F(int, prefix##alltoall##suffix, nvshmem_team_t team, T *to, const T *from,         \
                 size_t count) {                                                                   \
        WWI_CALL_##F(all_to_all, team, to, from, wwi_shmem_bytes(count, width));                   \
        return 0;                                                                                  \
    }

#define WWI_REDUCTIONS(F, name, T, dtype, op)                                                      \
    WWI_HEAD_##F(int, name##_reduce, nvshmem_team_t team, T *to, const T *from, size_t count) {    \
        WWI_CALL_##F(all_reduce, team, to, from, count, dtype, op);                                \
        return 0;                                                                                  \
    }                                                                                              \
    WWI_HEAD_##F(int, name##_reducescatter, nvshmem_team_t team, T *to, const T *from,             \
                 size_t count) {                                                                   \
        WWI_CALL_##F(reduce_scatter, team, to, from, count, dtype, op);                            \
        return 0;                                                                                  \
    }

/* A sync need not complete earlier puts, but may. */
#define WWI_BARRIERS(F, name)                                                                      \
    WWI_HEAD_##F(int, name, nvshmem_team_t team) {                                                 \
        WWI_CALL_##F(barrier, team);                                                               \
        return 0;                                                                                  \
    }

#define WWI_WAITS(F, N, T, dtype)                                                                  \
    WWI_HEAD_##F(void, N##_wait_until, T *word, int comparison, T value) {                         \
        WWI_CALL_##F(wait, word, dtype, comparison, value);                                        \
    }

#define WWI_UPDATES(N, T, name, fetching_name, op)                                                 \
    WWI_HEAD_PLAIN(void, N##name, T *target, T value, int pe) {                                    \
        WWI_CALL_PLAIN(atomic, NULL, target, op, &value, &value, sizeof(T), pe);                   \
    }                                                                                              \
    WWI_HEAD_PLAIN(T, N##fetching_name, T *target, T value, int pe) {                              \
        T fetched;                                                                                 \
        WWI_CALL_PLAIN(atomic, &fetched, target, op, &value, &value, sizeof(T), pe);               \
        return fetched;                                                                            \
    }

/* What each kind of type has. */

#define WWI_BULK(put_name, get_name, T, width)                                                     \
    WWI_ALL_FORMS(WWI_TRANSFERS, put_name, get_name, , false, T, width)                            \
    WWI_ALL_FORMS(WWI_TRANSFERS, put_name, get_name, _nbi, true, T, width)

#define WWI_SIZED(bits)                                                                            \
    WWI_BULK(put##bits, get##bits, void, bits / 8)                                                 \
    WWI_ALL_FORMS(WWI_STRIDED, iput##bits, iget##bits, void, bits / 8)

#define WWI_NUMBER(N, T, dtype)                                                                    \
    WWI_BULK(N##_put, N##_get, T, sizeof(T))                                                       \
    WWI_ALL_FORMS(WWI_STRIDED, N##_iput, N##_iget, T, sizeof(T))                                   \
    WWI_HOST_FORMS(WWI_SCALARS, N, T)                                                              \
    WWI_ALL_FORMS(WWI_EXCHANGES, N##_, , T, sizeof(T))                                             \
    WWI_ALL_FORMS(WWI_REDUCTIONS, N##_sum, T, dtype, WW_SUM)                                       \
    WWI_ALL_FORMS(WWI_REDUCTIONS, N##_min, T, dtype, WW_MIN)                                       \
    WWI_ALL_FORMS(WWI_REDUCTIONS, N##_max, T, dtype, WW_MAX)

#define WWI_SWAPS(N, T)                                                                            \
    WWI_UPDATES(N, T, _atomic_set, _atomic_swap, WW_ATOMIC_SET)                                    \
    WWI_HEAD_PLAIN(T, N##_atomic_fetch, const T *target, int pe) {                                 \
        return nvshmem_##N##_g(target, pe);                                                        \
    }

#define WWI_WAITABLE(N, T, dtype)                                                                  \
    WWI_NUMBER(N, T, dtype)                                                                        \
    WWI_HOST_FORMS(WWI_WAITS, N, T, dtype)                                                         \
    WWI_HEAD_PLAIN(int, N##_test, T *word, int comparison, T value) {                              \
        return WWI_CALL_PLAIN(test, word, dtype, comparison, value);                               \
    }                                                                                              \
    WWI_SHMEM_SETS(N, T)

#define WWI_WORD(N, T, dtype)                                                                      \
    WWI_WAITABLE(N, T, dtype)                                                                      \
    WWI_SWAPS(N, T)                                                                                \
    WWI_UPDATES(N, T, _atomic_add, _atomic_fetch_add, WW_ATOMIC_ADD)                               \
    WWI_UPDATES(N, T, _atomic_and, _atomic_fetch_and, WW_ATOMIC_AND)                               \
    WWI_UPDATES(N, T, _atomic_or, _atomic_fetch_or, WW_ATOMIC_OR)                                  \
    WWI_UPDATES(N, T, _atomic_xor, _atomic_fetch_xor, WW_ATOMIC_XOR)                               \
    WWI_HEAD_PLAIN(void, N##_atomic_inc, T *target, int pe) {                                      \
        nvshmem_##N##_atomic_add(target, 1, pe);                                                   \
    }                                                                                              \
    WWI_HEAD_PLAIN(T, N##_atomic_fetch_inc, T *target, int pe) {                                   \
        return nvshmem_##N##_atomic_fetch_add(target, 1, pe);                                      \
    }                                                                                              \
    WWI_HEAD_PLAIN(T, N##_atomic_compare_swap, T *target, T expected, T value, int pe) {           \
        T fetched;                                                                                 \
        WWI_CALL_PLAIN(atomic, &fetched, target, WW_ATOMIC_COMPARE_SWAP, &value, &expected,        \
                       sizeof(T), pe);                                                             \
        return fetched;                                                                            \
    }

/* The types. The signatures are NVSHMEM's, const or not. */

// NOLINTBEGIN(readability-non-const-parameter)
WWI_NUMBER(char, char, (CHAR_MIN < 0 ? WW_DTYPE_I8 : WW_DTYPE_U8))
WWI_NUMBER(schar, signed char, WW_DTYPE_I8)
WWI_NUMBER(uchar, unsigned char, WW_DTYPE_U8)
WWI_NUMBER(int8, int8_t, WW_DTYPE_I8)
WWI_NUMBER(uint8, uint8_t, WW_DTYPE_U8)
WWI_NUMBER(int16, int16_t, WW_DTYPE_I16)
WWI_NUMBER(uint16, uint16_t, WW_DTYPE_U16)
WWI_WAITABLE(short, short, WW_DTYPE_I16)
WWI_WAITABLE(ushort, unsigned short, WW_DTYPE_U16)
WWI_WORD(int, int, WW_DTYPE_I32)
WWI_WORD(uint, unsigned, WW_DTYPE_U32)
WWI_WORD(int32, int32_t, WW_DTYPE_I32)
WWI_WORD(uint32, uint32_t, WW_DTYPE_U32)
WWI_WORD(long, long, WW_DTYPE_I64)
WWI_WORD(ulong, unsigned long, WW_DTYPE_U64)
WWI_WORD(longlong, long long, WW_DTYPE_I64)
WWI_WORD(ulonglong, unsigned long long, WW_DTYPE_U64)
WWI_WORD(int64, int64_t, WW_DTYPE_I64)
WWI_WORD(uint64, uint64_t, WW_DTYPE_U64)
WWI_WORD(ptrdiff, ptrdiff_t, WW_DTYPE_I64)
WWI_WORD(size, size_t, WW_DTYPE_U64)
WWI_NUMBER(float, float, WW_DTYPE_F32)
WWI_SWAPS(float, float)
WWI_NUMBER(double, double, WW_DTYPE_F64)
WWI_SWAPS(double, double)
#ifdef __CUDACC__
WWI_NUMBER(half, __half, WW_DTYPE_F16)
WWI_NUMBER(bfloat16, __nv_bfloat16, WW_DTYPE_BF16)
#endif
WWI_SIZED(8)
WWI_SIZED(16)
WWI_SIZED(32)
WWI_SIZED(64)
WWI_SIZED(128)
WWI_BULK(putmem, getmem, void, 1)
WWI_ALL_FORMS(WWI_EXCHANGES, , mem, void, 1)
WWI_ALL_FORMS(WWI_BARRIERS, barrier)
WWI_ALL_FORMS(WWI_BARRIERS, team_sync)
#define nvshmem_sync nvshmem_team_sync

/* Signals. */

WWI_SHMEM_ANYWHERE void nvshmemx_signal_op(uint64_t *word, uint64_t value, int op, int pe) {
    WWI_CALL_PLAIN(signal, word, value, op, pe);
}

WWI_HEAD_STREAM(void, signal_op, uint64_t *word, uint64_t value, int op, int pe) {
    WWI_CALL_STREAM(signal, word, value, op, pe);
}

WWI_HEAD_PLAIN(uint64_t, signal_wait_until, uint64_t *word, int comparison, uint64_t value) {
    return WWI_CALL_PLAIN(wait, word, WW_DTYPE_U64, comparison, value);
}

WWI_HEAD_STREAM(void, signal_wait_until, uint64_t *word, int comparison, uint64_t value) {
    WWI_CALL_STREAM(wait, word, WW_DTYPE_U64, comparison, value);
}

/* A wait that always holds, so that the bytes before the signal are visible after it. */
WWI_HEAD_PLAIN(uint64_t, signal_fetch, uint64_t *word) {
    return nvshmem_signal_wait_until(word, NVSHMEM_CMP_GE, 0);
}
// NOLINTEND(readability-non-const-parameter)

/* Ordering, and barriers of the world. */

#define WWI_WORLD_BARRIER(name)                                                                    \
    WWI_SHMEM_ANYWHERE void nvshmem_##name(void) { nvshmem_barrier(NVSHMEM_TEAM_WORLD); }          \
    static inline void nvshmemx_##name##_on_stream(wwi_shmem_stream stream) {                      \
        wwi_host_barrier(NVSHMEM_TEAM_WORLD, stream);                                              \
    }

WWI_WORLD_BARRIER(barrier_all)
WWI_WORLD_BARRIER(sync_all)
WWI_SHMEM_ANYWHERE void nvshmem_fence(void) { WWI_CALL_BARE(fence); }
WWI_SHMEM_ANYWHERE void nvshmem_quiet(void) { WWI_CALL_BARE(quiet); }
WWI_SHMEM_ANYWHERE void nvshmemx_flush(void) { WWI_CALL_BARE(quiet); }
static inline void nvshmemx_quiet_on_stream(wwi_shmem_stream stream) { wwi_host_quiet(stream); }
static inline void nvshmemx_flush_on_stream(wwi_shmem_stream stream) { wwi_host_quiet(stream); }

#ifdef __CUDACC__
#define WWI_GROUP_ORDERING(F)                                                                      \
    WWI_HEAD_##F(void, barrier_all, ) { WWI_CALL_##F(barrier, NVSHMEM_TEAM_WORLD); }               \
    WWI_HEAD_##F(void, sync_all, ) { WWI_CALL_##F(barrier, NVSHMEM_TEAM_WORLD); }                  \
    WWI_HEAD_##F(void, fence, ) { WWI_CALL_##F(fence, ); }                                         \
    WWI_HEAD_##F(void, quiet, ) { WWI_CALL_##F(quiet, ); }                                         \
    WWI_HEAD_##F(void, flush, ) { WWI_CALL_##F(quiet, ); }

WWI_GROUP_ORDERING(WARP)
WWI_GROUP_ORDERING(BLOCK)
#endif

/* Queries. */

WWI_SHMEM_ANYWHERE int nvshmem_my_pe(void) { return WWI_HERE(my_pe)(); }
WWI_SHMEM_ANYWHERE int nvshmem_n_pes(void) { return WWI_HERE(n_pes)(); }
WWI_SHMEM_ANYWHERE int nvshmem_team_my_pe(nvshmem_team_t team) { return WWI_HERE(team_rank)(team); }
WWI_SHMEM_ANYWHERE int nvshmem_team_n_pes(nvshmem_team_t team) { return WWI_HERE(team_size)(team); }
WWI_SHMEM_ANYWHERE void nvshmem_global_exit(int status) { WWI_HERE(exit)(status); }
// clang-format on

WWI_SHMEM_ANYWHERE int nvshmem_team_translate_pe(nvshmem_team_t from, int rank, nvshmem_team_t to) {
    return WWI_HERE(translate)(from, rank, to);
}

WWI_SHMEM_ANYWHERE void *nvshmem_ptr(const void *symmetric, int pe) {
    return WWI_HERE(pointer)(symmetric, pe);
}

WWI_SHMEM_ANYWHERE void nvshmem_info_get_version(int *major, int *minor) {
    *major = NVSHMEM_MAJOR_VERSION;
    *minor = NVSHMEM_MINOR_VERSION;
}

WWI_SHMEM_ANYWHERE void nvshmem_info_get_name(char *name) {
    memcpy(name, NVSHMEM_VENDOR_STRING, sizeof NVSHMEM_VENDOR_STRING);
}

#endif
