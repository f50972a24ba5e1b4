/* A litmus test of ordering, as the host hands it to its own loop or to a kernel. */
#ifndef LITMUS_H
#define LITMUS_H

#include "script.h"

typedef enum litmus_kind {
    PUT_FENCE_FLAG,
    PUT_WITH_SIGNAL,
    PUT_QUIET_FLAG,   /* the data goes to PE 1, and the flag to PE 2, which gets the data */
    STORE_FENCE_FLAG, /* the data stays on PE 0, and PE 1 gets it */
    STORE_BUFFERING,
    LOCK,
    BARRIER_VISIBILITY,
    REDUCTIONS_IN_A_ROW
} litmus_kind;

#define LITMUS_WORDS 256
#define STEP_WRAP (1U << 18)

/* One copy of a test has one of these on each PE. Each part has its own cache lines. */
typedef struct cell {
    uint64_t data[2][LITMUS_WORDS];
    uint64_t local[2][LITMUS_WORDS];
    uint64_t flag[2][16];
    uint64_t answer[16];
} cell;

typedef struct litmus {
    litmus_kind kind;
    cell *cells;
    unsigned copies;
    unsigned words; /* of data; one word travels as a value */
    uint64_t rounds;
    ww_team team;
    int pes; /* that take part, from PE 0 up */
    unsigned donation;
    /* The control: each write comes too late, so the test must object. */
    bool broken;
} litmus;

typedef struct verdict {
    unsigned long long violations;
    unsigned long long rounds;
    unsigned status;
} verdict;

#endif
