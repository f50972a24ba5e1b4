/* A file, or stripes over several, that a PE has to itself. The suite reads and writes it with
 * system calls, apart from the library. */
#ifndef SCRATCH_H
#define SCRATCH_H

#include "suite.h"

#define MOST_STRIPES 3

typedef struct scratch {
    ww_endpoint endpoint; /* 0 while it is closed */
    unsigned count;
    int descriptors[MOST_STRIPES];
    char paths[MOST_STRIPES][96];
} scratch;

/* Empty, and not yet open. `name` is part of its paths. */
scratch make_scratch(const char *name, unsigned count);
void open_scratch(scratch *file, ww_access access);
void close_scratch(scratch *file);
void remove_scratch(scratch *file);

void write_scratch(const scratch *file, uint64_t offset, const char *bytes, uint64_t size);
/* The offset of the first byte that differs or is missing, or `size`. */
uint64_t scratch_difference(const scratch *file, uint64_t offset, const char *expected,
                            uint64_t size);
uint64_t scratch_size(const scratch *file);

#endif
