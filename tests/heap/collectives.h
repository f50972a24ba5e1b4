/* A batch of collectives on one team, each operand between guard bytes. */
#ifndef COLLECTIVES_H
#define COLLECTIVES_H

#include "suite.h"

typedef struct collective {
    verb verb;
    uint64_t size; /* in bytes: of one member's part, or of a row */
    ww_dtype dtype;
    ww_reduce_op op;
    unsigned destination_skew; /* from a multiple of 128 */
    unsigned source_skew;
    bool in_place;
    bool nans;
    int root;      /* taken modulo the team's size, unless it is WW_ALL_RANKS */
    uint64_t rows; /* this and the rest are for tiles */
    uint64_t destination_gap;
    uint64_t source_gap;
    bool side_by_side;
} collective;

/* Every PE makes these calls, member or not. With `reusing`, all of the batch runs in the same
 * bytes of one lane, and the members take turns at being slow. */
void begin_collectives(ww_team team, bool reusing);
void add_collective(collective added);
void finish_collectives(void);

#endif
