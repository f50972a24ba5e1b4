/* The controls of the libcuda and libcufile doubles. */
#ifndef WW_TESTS_FAKE_CUDA_H
#define WW_TESTS_FAKE_CUDA_H

#include <stdbool.h>
#include <stdint.h>

#define FAKE_GPU_UUID "0123456789abcdef"

typedef struct fake_controls {
    _Atomic(bool) stalled;        /* the library's own streams make no progress */
    _Atomic(bool) faulty;         /* waiting for them fails */
    _Atomic(bool) user_busy;      /* the default stream has unfinished work */
    _Atomic(bool) no_kernels;     /* modules do not load */
    _Atomic(bool) dma;            /* cuFile counts its reads as DMA */
    _Atomic(uint64_t) free_bytes; /* of GPU memory */
    _Atomic(int) live;            /* allocations, pins, streams, events and cuFile registrations */
} fake_controls;

extern fake_controls fake_cuda;

/* Where the CPU can reach "GPU" memory; any other pointer comes back as it is. */
char *fake_cuda_reach(uintptr_t pointer);

#endif
