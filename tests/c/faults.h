/* Injects faults where the paths meet the system, by the linker's --wrap. One fault applies to
 * whichever call a path reads with, so one test covers every path. */
#ifndef WW_TESTS_FAULTS_H
#define WW_TESTS_FAULTS_H

#include <stdatomic.h>
#include <stdbool.h>

typedef enum fault_kind {
    FAULT_NONE,
    FAULT_SHORT,  /* every read delivers only part */
    FAULT_EINTR,  /* every other read is interrupted */
    FAULT_EIO,    /* one read fails */
    FAULT_SHRINK, /* the file is cut to `shrink_to` just before one read */
    FAULT_REFUSE, /* every read but pread is refused */
    FAULT_SLOW,   /* every read takes 20 ms */
    FAULT_HANG    /* io_uring never completes a read */
} fault_kind;

typedef struct fault_plan {
    fault_kind kind;
    int after; /* reads that pass first */
    const char *path;
    long shrink_to;
    int ring_errno;      /* from io_uring_queue_init */
    int direct_errno;    /* from open with O_DIRECT */
    bool mincore_lies;   /* as it does to a user who may not write the file */
    bool nowait_refused; /* as on overlayfs */
} fault_plan;

typedef struct fault_counts {
    atomic_int reads;
    atomic_int injected;
    atomic_int gpu_calls; /* copies and launches */
    atomic_int cufile_buffers;
} fault_counts;

extern fault_counts counted;

/* Replaces the plan and clears the counts. No get may be under way. */
void inject(fault_plan plan);

#endif
