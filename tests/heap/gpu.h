/* The suite's use of CUDA. All of it runs on this PE's stream, and an error gives the test up. */
#ifndef GPU_H
#define GPU_H

#include "litmus.h"

/* Why the GPU's tests cannot run, or NULL. */
const char *gpu_obstacle(void);
/* Fills in the lasting fields of `me`, and loads the kernels. */
void gpu_equip(void);
void gpu_drain(void);
void gpu_copy(void *destination, const void *source, uint64_t size);
unsigned gpu_multiprocessors(void);
void *gpu_allocate(void);
/* In cudaFree of that, or with NULL in cudaDeviceSynchronize. */
void gpu_wait_for_device(void *allocated);

void gpu_begin_capture(void);
void *gpu_end_capture(void);
void gpu_launch_graph(void *graph);
void gpu_destroy_graph(void *graph);

void gpu_run_script(void);
void gpu_run_litmus(verdict *result, litmus trial);

/* ww_smem_ask of WW_SMEM_RECOMMENDED, WW_SMEM_MINIMUM and WW_SMEM_IN_PLACE. */
typedef struct donations {
    unsigned recommended;
    unsigned minimum;
    unsigned in_place;
} donations;

donations gpu_donations(void);
/* Whether the kernels in use were compiled for SM90 or later. */
bool gpu_has_tma(void);

#endif
