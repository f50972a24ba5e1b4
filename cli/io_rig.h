/* The file and the memory that `bench io` works on, and what they should hold. */
#ifndef WARPWAY_CLI_IO_RIG_H
#define WARPWAY_CLI_IO_RIG_H

#include "io_crew.h"

#include <limits.h>
#include <signal.h>

#define RIG_MOST_REQUESTS (1 << 20)

typedef struct rig {
    ww_context *context;
    char path[PATH_MAX]; /* empty unless the rig created that file */
    int descriptor;
    uint64_t size;
    bool in_memory; /* so it cannot be cold */
    ww_endpoint endpoint;
    request_list requests;
    uint64_t memory_size;
    uint64_t generation; /* of the latest writes, or 0 */
    unsigned checkers;
    char *windows; /* host memory for the checkers */
    volatile sig_atomic_t interrupted;
} rig;

/* Creates a file of `size` bytes in `folder`. Call rig_close whether or not it succeeds. */
bool rig_open(outcome *result, rig *self, const char *folder, uint64_t size, uint64_t memory_size);

/* Readies the memory of `requests`: clears it for gets, and fills it for puts with bytes that the
 * file has never held. All gets must come before the first put. */
bool rig_prepare(outcome *result, rig *self, const workload *work);

/* Whether every byte of `requests` has arrived. Puts are read back by plain reads. */
bool rig_verify(outcome *result, rig *self, const workload *work);

/* Removes the file, and destroys the context. */
void rig_close(rig *self);

#endif
