/* What the host and the scatter kernel agree on. */
#ifndef WW_KERNELS_SCATTER_H
#define WW_KERNELS_SCATTER_H

#include <stdint.h>

#define WW_SCATTER_THREADS 256

/* One block copies one entry. */
typedef struct ww_scatter_entry {
    uint64_t destination;
    uint32_t source_offset;
    uint32_t size;
} ww_scatter_entry;

#endif
