/* What the host and the kernels agree on. Each kernel takes one of these structs. */
#ifndef WW_KERNELS_KERNELS_H
#define WW_KERNELS_KERNELS_H

#include <stdint.h>

#define WW_SCATTER_THREADS 256

/* A piece of GPU memory, and its place in a buffer. */
typedef struct ww_scatter_entry {
    uint64_t memory;
    uint32_t offset;
    uint32_t size;
} ww_scatter_entry;

/* One block copies one entry: out of the buffer, or with `gather` into it. */
typedef struct ww_scatter_job {
    char *buffer;
    const ww_scatter_entry *entries;
    uint32_t count;
    uint32_t gather;
} ww_scatter_job;

#define WW_COURIER_THREADS 512
#define WW_COURIER_BLOCKS 8

/* A signal is an operation's number times WW_COURIER_STEPS, plus a step: 0 when a block has
 * started, n for its n-th job, or one of the two below. Signals only grow. */
#define WW_COURIER_STEPS (UINT64_C(1) << 24)
#define WW_COURIER_GAVE_UP (WW_COURIER_STEPS - 2)
#define WW_COURIER_END (WW_COURIER_STEPS - 1)

/* How the host talks to one block, in pinned memory. Each side writes a cache line of its own. */
typedef struct ww_mailbox {
    uint64_t posted;
    uint64_t heartbeat;
    ww_scatter_job job;
    uint64_t host_padding[3];
    uint64_t finished;
    uint64_t gpu_padding[7];
} ww_mailbox;

typedef struct ww_courier_job {
    ww_mailbox *mailboxes;
    uint64_t first_signal;
    uint64_t patience_ns; /* with neither a job nor a heartbeat */
} ww_courier_job;

#define WW_CRC_THREADS 256
#define WW_CRC_TILES_PER_BLOCK (WW_CRC_THREADS / 32)

/* One warp runs `state`, CRC-32C's register, over the bytes. */
typedef struct ww_crc_tile {
    uint64_t start;
    uint32_t size;
    uint32_t state;
} ww_crc_tile;

typedef struct ww_crc_job {
    ww_crc_tile *tiles;
    uint32_t count;
} ww_crc_job;

#endif
