/* The programs here are written as NVSHMEM's users write theirs. test_nvshmem.py runs them. */
#ifndef TESTS_NVSHMEM_EXPECT_H
#define TESTS_NVSHMEM_EXPECT_H

#include <stdio.h>
#include <stdlib.h>

static inline void expect_at(int good, const char *claim, const char *file, int line) {
    if (!good) {
        fprintf(stderr, "%s:%d: not so: %s\n", file, line, claim);
        exit(3);
    }
}

#define EXPECT(claim) expect_at(!!(claim), #claim, __FILE__, __LINE__)

#endif
