/* A batch of puts to the next PE and gets from the previous one, each between guard bytes. If
 * the test is SERVED they go to a file instead, of the kind that its variant names. */
#ifndef TRANSFERS_H
#define TRANSFERS_H

#include "suite.h"

/* Of the local operands. */
typedef enum place {
    IN_HEAP,
    OUTSIDE_HEAP,
    IN_PINNED,
    IN_PAGEABLE,
    IN_SHARED
} place;

typedef enum file_kind {
    PLAIN_FILE,
    SPARSE_FILE, /* its bytes lie on both sides of 4 GiB */
    STRIPES
} file_kind;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): in the order that tables give them */
typedef struct transfer {
    verb verb;
    uint64_t row_size;
    unsigned remote_skew; /* from a multiple of 128 */
    unsigned local_skew;
    bool nbi;
    uint64_t rows; /* this and the gaps between rows are for tiles */
    uint64_t remote_gap;
    uint64_t local_gap;
} transfer;

/* Both are collective. The second runs the script and checks every byte. */
void begin_transfers(place where);
void finish_transfers(void);

/* Adds it to the current strand. NULL if it is too large for the group's shared memory. */
call *add_transfer(transfer t);

#endif
