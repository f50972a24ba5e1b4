/* A libcuda with several GPUs on an NVSwitch, enough to start and end heaps whose PEs are threads.
 * It runs no kernel. It aborts where cuda.h says that a call would hang, fail or be undefined. */
#ifndef WW_TESTS_FAKE_SWITCH_H
#define WW_TESTS_FAKE_SWITCH_H

#include "fake_cuda.h"

#include <cuda.h>

#define FAKE_GPUS 4
#define FAKE_MULTICAST_PAGE (UINT64_C(4) << 20)
#define FAKE_ENDPOINT_PAGE (UINT64_C(8) << 20)
#define FAKE_ENDPOINT_MOST (UINT64_C(1) << 30)

typedef struct fake_switch_controls {
    int gpu;             /* that the next four are about */
    const char *failing; /* the name of a call */
    unsigned lacking;    /* a CUdevice_attribute, or 0 */
    bool no_imex;
    bool never_ready;
    _Atomic(int) live; /* handles, mappings, reservations, bindings and ids */
} fake_switch_controls;

extern fake_switch_controls fake_switch;

/* The GPUs, a bit each, whose memory a store reaches. */
unsigned fake_switch_address_reaches(const void *address);
unsigned fake_switch_endpoint_reaches(uint32_t id);

/* The rest is for the double's own files. */

typedef struct fake_object {
    int file;
    uint64_t size;
    int gpu;
    unsigned handle_types;
    unsigned team; /* 0 for memory */
    unsigned joined;
    unsigned bound;
    int bindings; /* of this memory */
} fake_object;

/* Takes the double's lock until the call returns, and fails the call if asked to. */
#define FAKE_CALL                                                                                  \
    __attribute__((cleanup(fake_switch_leave))) const int gpu = fake_switch_enter();               \
    if (gpu == fake_switch.gpu && fake_switch.failing &&                                           \
        strcmp(fake_switch.failing, __func__) == 0) {                                              \
        return CUDA_ERROR_UNKNOWN;                                                                 \
    }

int fake_switch_enter(void);
void fake_switch_leave(const int *gpu);

#endif
