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

/* The PEs of one machine are a node, unless the variable makes smaller ones. */
static inline int most_in_node(void) {
    const char *text = getenv("WARPWAY_NODE_SIZE");
    int most = text ? (int)strtol(text, NULL, 10) : 0;
    return most ? most : 256;
}

static inline int first_of_node(int pe) {
    return pe / most_in_node() * most_in_node();
}

static inline int last_of_node(int pe, int count) {
    int end = first_of_node(pe) + most_in_node();
    return (end < count ? end : count) - 1;
}

#endif
