/* For builds without nvcc or with a sanitizer. Nothing but gpu_obstacle is ever called. */
#include "gpu.h"

#include <stdlib.h>

const char *gpu_obstacle(void) {
    return "this build of the suite has no kernels";
}

void gpu_equip(void) {
    abort();
}

void gpu_drain(void) {
    abort();
}

void gpu_copy(void *destination, const void *source, uint64_t size) {
    (void)destination, (void)source, (void)size;
    abort();
}

unsigned gpu_multiprocessors(void) {
    abort();
}

void *gpu_allocate(void) {
    abort();
}

void gpu_wait_for_device(void *allocated) {
    (void)allocated;
    abort();
}

void gpu_begin_capture(void) {
    abort();
}

void *gpu_end_capture(void) {
    abort();
}

void gpu_launch_graph(void *graph) {
    (void)graph;
    abort();
}

void gpu_destroy_graph(void *graph) {
    (void)graph;
    abort();
}

void gpu_run_script(void) {
    abort();
}

void gpu_run_litmus(verdict *result, litmus trial) {
    (void)result, (void)trial;
    abort();
}

donations gpu_donations(void) {
    abort();
}

bool gpu_has_tma(void) {
    abort();
}
