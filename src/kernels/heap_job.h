/* An operation of the host on a symmetric heap. A GPU heap hands it to a kernel of heap_module.cu,
 * and a host heap runs it on the spot. */
#ifndef WW_KERNELS_HEAP_JOB_H
#define WW_KERNELS_HEAP_JOB_H

#include <warpway/detail/collective.h>

#define WW_HEAP_THREADS 256
#define WW_HEAP_BLOCKS_PER_SM 2

typedef struct ww_move {
    wwi_op op;
    ww_address remote;
    char *local;
    ww_tile tile;
    bool signals; /* after a put */
    ww_signal signal;
    bool lingers;      /* it may be left under way on the network */
    bool proxy_copies; /* the local memory is the host's, and the address is not mapped */
    uint64_t *failure; /* receives the status of any part that fails; may be NULL */
} ww_move;

typedef struct ww_word {
    wwi_op op;
    ww_address address; /* in a wait, of the word on the PE that is to write it */
    unsigned size;
    ww_atomic_op atomic;
    uint64_t operand;
    uint64_t expected;
    ww_dtype dtype;
    ww_comparison comparison;
    uint64_t *result;
    bool lingers;
} ww_word;

typedef struct ww_heap_job {
    ww_pe pe;
    uint32_t donation; /* bytes of shared memory in each block */
    union {
        ww_move move;
        ww_word word;
        wwi_collective collective;
        struct {
            uint32_t list;
            uint32_t launch;
        } delivery;
    };
} ww_heap_job;

#endif
