/* What storage.py calls in storage-timing.so, beside ceiling_file and residency_warm. One reader of
 * each kind is open at a time. Text that is returned says what went wrong; NULL is success.
 * Request i reads a block from `offsets[i]` into block i of the buffer. */
#ifndef WARPWAY_BENCH_TIMING_H
#define WARPWAY_BENCH_TIMING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

const char *warpway_links(double *to_gpu, double *to_host, const char *device);

/* A depth of 0 asks for blocking gets. */
const char *warpway_open(const char *device, const char *path, bool pin, uint64_t block,
                         unsigned threads, uint64_t depth, size_t most_requests);
const char *warpway_read(char *buffer, uint64_t *offsets, size_t count);
void warpway_close(void);

/* The name of the index-th path that the reads have taken, or NULL past the last. */
const char *warpway_path(unsigned index);

/* Both once in a process. The first GPU's context stays current on this thread. If registering
 * fails, reads still go to `buffer`. */
const char *cufile_start(void);
const char *cufile_register(char *buffer, uint64_t size);

/* A depth of 0 asks for cuFileRead. */
const char *cufile_open(int descriptor, uint64_t block, unsigned threads, unsigned depth);
void cufile_close(void);

/* Each of the threads calls cufile_work, which takes assigned requests until none is left. */
void cufile_assign(const uint64_t *offsets, size_t count);
const char *cufile_work(unsigned thread);

#endif
