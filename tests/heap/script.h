/* A test lists its operations as data, and an actor performs them: the host, a stream or a kernel.
 * So one test, with one reference, serves every way of issuing them. */
#ifndef SCRIPT_H
#define SCRIPT_H

#include <warpway/team.h>

typedef enum verb {
    PUT,
    PUT_TILE,
    PUT_SIGNAL,
    GET,
    GET_TILE,
    PUT_VALUE,
    GET_VALUE,
    SIGNAL,
    ATOMIC,
    FETCH,
    WAIT,
    TEST,
    FENCE,
    QUIET,
    PAUSE, /* for `value` microseconds */
    POINTER,
    TEAM_SIZE,
    TEAM_PE,
    TEAM_RANK,
    BARRIER,
    BROADCAST,
    BROADCAST_TILE,
    ALL_GATHER,
    ALL_GATHER_TILE,
    ALL_TO_ALL,
    ALL_REDUCE,
    REDUCE_SCATTER,
    REDUCE_TILE
} verb;

#define SCRIBBLE 0xEE

typedef struct call {
    verb verb;
    ww_address address;
    char *local; /* or a collective's destination, or the word to wait on */
    const char *source;
    uint64_t size; /* or a count, or the step between gathered tiles */
    ww_tile tile;
    ww_signal signal;
    uint64_t value;
    uint64_t expected;
    int op; /* atomic, comparison or reduction */
    ww_dtype dtype;
    ww_team team;
    int who; /* the root, the PE to wait for, or the rank or PE asked about */

    /* For kernels only. */
    unsigned lane;
    bool nbi;
    bool in_shared;   /* the local operand passes through shared memory */
    bool scribbles;   /* over a put's source, as soon as the put returns */
    bool whole_block; /* whatever the actor's scope; every group of the block has a copy */
    unsigned strand;
    int next;

    /* Every thread of a group ors in its answer and the complement, so that any dissent shows. */
    unsigned status;
    unsigned status_complement;
    uint64_t result;
    uint64_t result_complement;
} call;

#define MAX_CALLS 16384
#define MAX_GROUPS 4096

/* A strand's calls run in order. A kernel deals the strands out to its groups; the host runs all
 * calls in the order that they were added. */
typedef struct script {
    unsigned count;
    unsigned strand; /* of the calls added next */
    unsigned repeats;
    uint64_t stride;      /* by which both addresses of a put or get move on with each repeat */
    bool unfinished;      /* no quiet is added at the end */
    unsigned smem_status; /* of giving and releasing */
    int first[MAX_GROUPS];
    call calls[MAX_CALLS + MAX_GROUPS];
} script;

typedef enum way {
    BY_BLOCKING,
    BY_NONBLOCKING,
    BY_STREAM,
    BY_GRAPH,
    BY_THREAD,
    BY_WARP,
    BY_BLOCK
} way;

typedef struct actor {
    const char *name;
    way way;
    unsigned blocks;
    unsigned shape[3];
    unsigned donation;
    unsigned donation_offset;
} actor;

/* Shared memory for a block's operands, which its groups divide. */
#define OPERAND_ROOM 32768
#define OPERAND_GUARD 16

#endif
