/* A batch of a write link, for the kernel of write_module.cu. */
#ifndef WW_KERNELS_WRITE_JOB_H
#define WW_KERNELS_WRITE_JOB_H

#include <warpway/heap.h>

#define WW_WRITE_WARPS 64 /* at most; each is a block */

/* Nanoseconds of the GPU's clock. */
typedef struct ww_write_tally {
    uint64_t start;
    uint64_t end;
    uint64_t issuing; /* in a paced job */
    uint64_t status;
} ww_write_tally;

/* In pinned memory. */
typedef struct ww_write_board {
    uint64_t stop;
    uint64_t beat; /* changes while the writes get on */
    ww_write_tally tallies[WW_WRITE_WARPS];
} ww_write_board;

/* Write i is issued by group i % groups. It goes from place i % places to the same of the target.
 */
typedef struct ww_write_job {
    ww_pe pe;
    ww_address target;
    const char *source;
    uint64_t bytes;
    uint64_t stride;
    uint64_t count;
    uint32_t places;
    uint32_t groups;
    uint32_t window; /* writes of a group between two quiets */
    bool by_warp;    /* a group is a warp, and not a thread */
    bool paced;
    double *latencies; /* NULL, or in GPU memory, for a job of one group and a window of 1 */
    ww_write_board *board;
} ww_write_job;

#endif
