/* A second translation unit for gpu.cu, with the operations on words. */
#include "gpu.cuh"

static __global__ void words(arena *a, int node_size) {
    int me = nvshmem_my_pe();
    int count = nvshmem_n_pes();
    int next = (me + 1) % count;
    KERNEL_EXPECT(nvshmem_team_my_pe(NVSHMEMX_TEAM_NODE) == me % node_size);
    KERNEL_EXPECT(nvshmem_int_atomic_fetch_inc(&a->tickets, 0) < count);
    KERNEL_EXPECT(nvshmem_float_atomic_swap(&a->swapped, 1.5F, next) == 0);
    KERNEL_EXPECT(nvshmem_float_g(&a->swapped, next) == 1.5F);
    const auto *theirs = (const float *)nvshmem_ptr(&a->swapped, next);
    KERNEL_EXPECT(next / node_size == me / node_size ? *theirs == 1.5F : !theirs);
    nvshmem_int_p(a->flags + 1, -4, next);
    nvshmem_fence();
    KERNEL_EXPECT(nvshmem_int_atomic_compare_swap(a->flags + 3, 0, -6, next) == 0);

    int skipped[4] = {0, 1, 0, 0};
    int values[4] = {0, -4, 0, -6};
    size_t indices[4] = {};
    KERNEL_EXPECT(nvshmem_int_wait_until_any(a->flags, 4, skipped, NVSHMEM_CMP_LT, 0) == 3);
    KERNEL_EXPECT(nvshmem_int_test_some(a->flags, 4, indices, nullptr, NVSHMEM_CMP_LT, 0) == 2);
    KERNEL_EXPECT(indices[0] == 1 && indices[1] == 3);
    KERNEL_EXPECT(nvshmem_int_test_all_vector(a->flags, 4, nullptr, NVSHMEM_CMP_EQ, values));
    KERNEL_EXPECT(!nvshmem_int_test_all(a->flags, 4, nullptr, NVSHMEM_CMP_EQ, 0));
    KERNEL_EXPECT(nvshmem_int_wait_until_any(a->flags + 1, 1, skipped + 1, NVSHMEM_CMP_EQ, 9) ==
                  SIZE_MAX);
    if (me == 0) {
        nvshmem_int_wait_until(&a->tickets, NVSHMEM_CMP_EQ, count);
    }
}

void launch_words(arena *a, cudaStream_t stream) {
    words<<<1, 1, 0, stream>>>(a, most_in_node());
}

static __global__ void mistake(arena *a, bool wait) {
    if (wait) {
        nvshmem_int_wait_until_any(a->flags, 4, nullptr, NVSHMEM_CMP_EQ, 1);
    } else {
        nvshmem_int_p(a->flags, 1, nvshmem_n_pes());
    }
}

static __global__ void test_for_ever(arena *a) {
    while (!nvshmem_int_test(a->flags, NVSHMEM_CMP_EQ, 1)) {
    }
}

void launch_mistake(arena *a, const char *which, cudaStream_t stream) {
    if (strcmp(which, "desert") != 0) {
        mistake<<<1, 1, 0, stream>>>(a, strcmp(which, "wait") == 0);
    } else if (nvshmem_my_pe() == 0) {
        test_for_ever<<<1, 1, 0, stream>>>(a);
    } else {
        exit(0);
    }
}
