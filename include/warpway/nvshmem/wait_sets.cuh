/* Waits and tests on arrays of words, in a kernel. */
#ifndef WARPWAY_NVSHMEM_WAIT_SETS_CUH
#define WARPWAY_NVSHMEM_WAIT_SETS_CUH

#include <warpway/nvshmem/kernel.cuh>

template <typename T> struct wwi_shmem_set {
    const T *words;
    size_t count;
    const int *skipped; /* or NULL */
    int comparison;
    const T *values;
    size_t value_step; /* 0 where all words have one value */

    __device__ bool has(size_t i) const {
        return !skipped || !skipped[i];
    }

    __device__ bool is_met(size_t i) const {
        return wwi_kernel_test<WW_THREAD>(words + i, {}, comparison, values[i * value_step]);
    }

    __device__ size_t first() const {
        size_t i = 0;
        while (i < count && !has(i)) {
            i++;
        }
        return i;
    }

    __device__ int test_all() const {
        for (size_t i = 0; i < count; i++) {
            if (has(i) && !is_met(i)) {
                return 0;
            }
        }
        return 1;
    }

    __device__ size_t test_some(size_t *indices, size_t most = SIZE_MAX) const {
        size_t found = 0;
        for (size_t i = 0; i < count && found < most; i++) {
            if (has(i) && is_met(i)) {
                indices[found++] = i;
            }
        }
        return found;
    }

    __device__ size_t test_any() const {
        size_t index = SIZE_MAX;
        test_some(&index, 1);
        return index;
    }

    __device__ void wait_until_all() const {
        for (size_t i = 0; i < count; i++) {
            if (has(i)) {
                wwi_kernel_wait<WW_THREAD>(words + i, {}, comparison, values[i * value_step]);
            }
        }
    }

    __device__ size_t wait_until_some(size_t *indices, size_t most = SIZE_MAX) const {
        size_t found = 0;
        wwi_patience patience = {};
        for (uint64_t doom = 0; first() < count && !(found = test_some(indices, most));) {
            wwi_kernel_check(doom ? wwi_fail_with(&wwi_shmem_pe, doom) : WW_OK);
            doom = wwi_idle(&wwi_shmem_pe, &patience, WWI_WAIT, WW_ANY_PE);
        }
        return found;
    }

    __device__ size_t wait_until_any() const {
        size_t index = SIZE_MAX;
        wait_until_some(&index, 1);
        return index;
    }
};

#define WWI_SHMEM_SET_CALLS(N, T, verb, all_result, suffix, parameter, values, step)               \
    WWI_SHMEM_DEVICE all_result nvshmem_##N##_##verb##_all##suffix(                                \
        T *words, size_t count, const int *status, int comparison, parameter) {                    \
        return wwi_shmem_set<T>{words, count, status, comparison, values, step}.verb##_all();      \
    }                                                                                              \
    WWI_SHMEM_DEVICE size_t nvshmem_##N##_##verb##_any##suffix(                                    \
        T *words, size_t count, const int *status, int comparison, parameter) {                    \
        return wwi_shmem_set<T>{words, count, status, comparison, values, step}.verb##_any();      \
    }                                                                                              \
    WWI_SHMEM_DEVICE size_t nvshmem_##N##_##verb##_some##suffix(                                   \
        T *words, size_t count, size_t *indices, const int *status, int comparison, parameter) {   \
        return wwi_shmem_set<T>{words, count, status, comparison, values, step}.verb##_some(       \
            indices);                                                                              \
    }

#define WWI_SHMEM_SETS(N, T)                                                                       \
    WWI_SHMEM_SET_CALLS(N, T, wait_until, void, , T value, &value, 0)                              \
    WWI_SHMEM_SET_CALLS(N, T, wait_until, void, _vector, T *values, values, 1)                     \
    WWI_SHMEM_SET_CALLS(N, T, test, int, , T value, &value, 0)                                     \
    WWI_SHMEM_SET_CALLS(N, T, test, int, _vector, T *values, values, 1)

#endif
