/* The library's kernels, for the fake libcuda. */
#ifndef WW_TESTS_FAKE_KERNELS_H
#define WW_TESTS_FAKE_KERNELS_H

#include "fake_cuda.h"
#include "kernels/codec.h"
#include "kernels/kernels.h"

typedef struct fake_launch {
    unsigned blocks;
    union {
        ww_scatter_job scatter;
        ww_courier_job courier;
        ww_crc_job crc;
        ww_pack_job pack;
        ww_recast_job recast;
    } job;
} fake_launch;

typedef struct fake_kernel {
    const char *name;
    void (*run)(const void *launch);
    size_t job_size;
    bool waits;
} fake_kernel;

const fake_kernel *fake_kernel_find(const char *name);

#endif
