/* NVSHMEM's types and constants, and their counterparts here. */
#ifndef WARPWAY_NVSHMEM_TYPES_H
#define WARPWAY_NVSHMEM_TYPES_H

#include <limits.h>
#include <warpway/team.h>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define WWI_SHMEM_ANYWHERE static __host__ __device__ inline
#else
#define WWI_SHMEM_ANYWHERE static inline
#endif

/* Of OpenSHMEM. */
#define NVSHMEM_MAJOR_VERSION 1
#define NVSHMEM_MINOR_VERSION 3

#define NVSHMEM_MAX_NAME_LEN 256
#define NVSHMEM_VENDOR_STRING "Warpway " WW_VERSION

enum nvshmemx_status {
    NVSHMEMX_SUCCESS = 0
};

typedef enum nvshmemx_cmp_type {
    NVSHMEM_CMP_EQ = WW_EQ,
    NVSHMEM_CMP_NE = WW_NE,
    NVSHMEM_CMP_GT = WW_GT,
    NVSHMEM_CMP_LE = WW_LE,
    NVSHMEM_CMP_LT = WW_LT,
    NVSHMEM_CMP_GE = WW_GE
} nvshmemx_cmp_type_t;

typedef enum nvshmemx_signal_op_kind {
    NVSHMEM_SIGNAL_SET = 9,
    NVSHMEM_SIGNAL_ADD = 10
} nvshmemx_signal_op_t;

typedef enum nvshmemx_thread_support {
    NVSHMEM_THREAD_SINGLE = 0,
    NVSHMEM_THREAD_FUNNELED = 1,
    NVSHMEM_THREAD_SERIALIZED = 2,
    NVSHMEM_THREAD_MULTIPLE = 3
} nvshmemx_thread_support_t;

typedef enum nvshmemx_init_stage {
    NVSHMEM_STATUS_NOT_INITIALIZED = 0,
    NVSHMEM_STATUS_IS_BOOTSTRAPPED = 1,
    NVSHMEM_STATUS_IS_INITIALIZED = 2,
    NVSHMEM_STATUS_LIMITED_MPG = 3,
    NVSHMEM_STATUS_FULL_MPG = 4
} nvshmemx_init_status_t;

typedef enum nvshmemx_smem_amount_t {
    NVSHMEMX_SMEM_RECOMMENDED = 0,
    NVSHMEMX_SMEM_MINIMUM = 1,
    NVSHMEMX_SMEM_BARRIERS_ONLY = 2
} nvshmemx_smem_amount_t;

enum {
    NVSHMEMX_INIT_WITH_MPI_COMM = 2
};

typedef struct nvshmemx_init_attr_t {
    int version;
    void *mpi_comm; /* points to an MPI_Comm */
} nvshmemx_init_attr_t;

typedef int32_t nvshmem_team_t;
typedef nvshmem_team_t nvshmemx_team_t;

enum {
    NVSHMEM_TEAM_INVALID = -1,
    NVSHMEM_TEAM_WORLD = 0,
    NVSHMEM_TEAM_SHARED = 1,
    NVSHMEMX_TEAM_NODE = 2
};

/* Accepted and ignored: there are no contexts to reserve. */
typedef struct nvshmem_team_config_t {
    int version;
    int num_contexts;
} nvshmem_team_config_t;

#define NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS 1

// clang-format off
#define NVSHMEMX_INIT_ATTR_INITIALIZER {0, NULL}
#define NVSHMEM_TEAM_CONFIG_INITIALIZER {0, -1}
// clang-format on

/* cudaStream_t, with no CUDA header. */
typedef struct CUstream_st *wwi_shmem_stream;

/* NVSHMEM has two names for the node's team, so the numbers of later teams are one apart. */
WWI_SHMEM_ANYWHERE ww_team ww_nvshmem_team(nvshmem_team_t team) {
    return team >= NVSHMEMX_TEAM_NODE ? team - 1 : team;
}

WWI_SHMEM_ANYWHERE ww_signal wwi_shmem_signal(ww_address address, uint64_t value, int op) {
    /* A signal cannot xor, so an unknown operation is refused. */
    ww_atomic_op other = op == NVSHMEM_SIGNAL_ADD ? WW_ATOMIC_ADD : WW_ATOMIC_XOR;
    ww_signal signal = {address, op == NVSHMEM_SIGNAL_SET ? WW_ATOMIC_SET : other, value};
    return signal;
}

/* A product too large for 64 bits stays too large for any heap. */
WWI_SHMEM_ANYWHERE uint64_t wwi_shmem_bytes(uint64_t count, uint64_t width) {
    return width && count > UINT64_MAX / width ? UINT64_MAX : count * width;
}

/* Strided elements are a tile with one in each row. */
WWI_SHMEM_ANYWHERE ww_tile wwi_shmem_strided(size_t count, size_t width, ptrdiff_t to_stride,
                                             ptrdiff_t from_stride) {
    ww_tile tile = {count, width, wwi_shmem_bytes((uint64_t)to_stride, width),
                    wwi_shmem_bytes((uint64_t)from_stride, width)};
    return tile;
}

#endif
