/* One measurement of warpway bench attention. */
#ifndef WARPWAY_CLI_ATTENTION_CASE_H
#define WARPWAY_CLI_ATTENTION_CASE_H

#include "cli.h"

typedef enum attention_op {
    OP_DENSE,
    OP_SPARSE,
    OP_TOP_K,
    OP_BLOCKS
} attention_op;

/* A placement is a ww_tier, or this: an equal share of the pages in each tier. */
#define PLACE_MIXED (WW_TIER_FILE + 1)

typedef enum page_type {
    PAGES_BF16,
    PAGES_F16,
    PAGES_FP8
} page_type;

/* What a sweep varies. In a case, an axis that its operation lacks is 0. */
typedef enum axis {
    AXIS_OP,
    AXIS_PLACE,
    AXIS_BATCH,
    AXIS_TOKENS,
    AXIS_HEADS,
    AXIS_KV_HEADS,
    AXIS_HEAD_SIZE,
    AXIS_DTYPE,
    AXIS_PAGE_TOKENS,
    AXIS_LENGTHS,
    AXIS_PERCENT,
    AXIS_K,
    AXIS_BLOCK,
    AXIS_BLOCKS,
    AXES
} axis;

typedef struct attention_timing {
    double seconds; /* for one call */
    uint64_t calls;
} attention_timing;

typedef struct attention_case {
    uint32_t at[AXES];
    uint64_t bytes;        /* that one call must read */
    attention_timing time; /* of blocks, on their way out */
    attention_timing back;
    double error;
    double tolerance;
    uint64_t rows;
    uint64_t rows_checked;
    bool verified;
    char failure[512]; /* why it could not run */
} attention_case;

/* The shape of a case's pages. */
ww_kv_options attention_page_options(const attention_case *entry);

/* These fill in the case's results, or its failure. */
void attention_time(attention_case *entry, const arguments *given, bool on_gpu);
void attention_time_top_k(attention_case *entry, const arguments *given);
void attention_time_blocks(attention_case *entry, const arguments *given);

#endif
