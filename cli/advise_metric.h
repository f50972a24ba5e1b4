/* The metrics that the adviser uses: what ncu calls them, and how to collect them. */
#ifndef WARPWAY_CLI_ADVISE_METRIC_H
#define WARPWAY_CLI_ADVISE_METRIC_H

#include "advise_number.h"

#include <math.h>
#include <stdint.h>

/* With its name in metrics, its label, and how ncu's remark on it begins. */
// clang-format off
#define STALLS(each)                                                                               \
    each(LONG_SCOREBOARD, "long_scoreboard", "Long Scoreboard", "dependency on a L1TEX")           \
    each(SHORT_SCOREBOARD, "short_scoreboard", "Short Scoreboard", "dependency on a MIO")          \
    each(BARRIER, "barrier", "Barrier", "at a CTA barrier")                                        \
    each(MEMBAR, "membar", "Membar", "on a memory barrier")                                        \
    each(WAIT, "wait", "Wait", "fixed latency execution dependency")                               \
    each(MATH, "math_pipe_throttle", "Math Pipe Throttle", "execution pipe to be available")       \
    each(MIO, "mio_throttle", "MIO Throttle", "MIO (memory input/output) instruction queue")       \
    each(LG, "lg_throttle", "LG Throttle", "queue for local and global")                           \
    each(TEX, "tex_throttle", "Tex Throttle", "queue for texture")                                 \
    each(DRAIN, "drain", "Drain", "after EXIT")                                                    \
    each(BRANCH, "branch_resolving", "Branch Resolving", "branch target")                          \
    each(FETCH, "no_instruction", "No Instruction", "to fetch an instruction")                     \
    each(CONSTANT, "imc_miss", "IMC Miss", "immediate constant cache")                             \
    each(SLEEP, "sleeping", "Sleeping", "yielded, or sleep state")                                 \
    each(GMMA, "gmma", "GMMA", "WARPGROUP")
// clang-format on

#define STALL_SHARE(id, name, label, remark) STALL_##id,
#define STALL_CYCLES(id, name, label, remark) CYCLES_##id,

typedef enum metric {
    DURATION,
    SM_CLOCK,
    ELAPSED_CYCLES,
    ACTIVE_CYCLES,
    INSTRUCTIONS,
    BRANCHES,
    COMPUTE,
    MEMORY,
    DRAM,
    L1,
    L2,
    DRAM_RATE,
    L1_HITS,
    L2_HITS,
    PCIE_READS,
    PCIE_WRITES,
    HOST_SECTORS,
    PEER_SECTORS,
    ISSUE,
    PIPE_TENSOR,
    PIPE_FP64,
    PIPE_FMA,
    PIPE_ALU,
    PIPE_XU,
    GRID,
    BLOCK,
    SMS,
    WAVES,
    REGISTERS,
    STATIC_SHARED,
    DYNAMIC_SHARED,
    THEORETICAL,
    ACHIEVED,
    FIT_BLOCKS,
    FIT_REGISTERS,
    FIT_WARPS,
    FIT_SHARED,
    FIT_BARRIERS,
    THREADS,
    WARP_CYCLES,
    LOCAL_LOADS,
    LOCAL_STORES,
    SPILLS,
    LOAD_WAVEFRONTS,
    LOAD_CONFLICTS,
    STORE_WAVEFRONTS,
    STORE_CONFLICTS,
    WAVEFRONTS,
    IDEAL_WAVEFRONTS,
    SECTORS,
    IDEAL_SECTORS,
    /* Worked out from the others, where the profile does not give them. */
    DRAM_BYTES,
    LINK_RATE,
    SM_IDLE,
    LOCAL_SHARE,
    CONFLICT_SHARE,
    CONFLICT_COST,
    WASTED_SECTORS,
    STALLS(STALL_SHARE) STALLS(STALL_CYCLES) METRIC_COUNT
} metric;

#define FIRST_STALL STALL_LONG_SCOREBOARD
#define STALL_COUNT (CYCLES_LONG_SCOREBOARD - FIRST_STALL)

typedef struct metric_facts {
    const char *title;   /* for people */
    const char *name;    /* ncu's */
    const char *section; /* that collects it */
    quantity kind;
    bool off_details; /* the details page leaves it out unless it is asked for by name */
} metric_facts;

extern const metric_facts metrics[METRIC_COUNT];

/* Of one launch, in seconds, bytes and percent. */
typedef struct readings {
    double values[METRIC_COUNT]; /* NAN where there is none, so no comparison holds */
    uint8_t ranks[METRIC_COUNT];
    bool has_remarks;
    /* Older versions remark on these for single instructions, and give no totals. */
    bool some_conflicts;
    bool some_uncoalesced;
} readings;

/* What a name and a unit in a profile stand for. */
typedef struct meaning {
    metric which;  /* METRIC_COUNT if the adviser has no use for it */
    uint8_t rank;  /* among the names of one metric; the lowest wins */
    double factor; /* 0 if the unit does not suit */
} meaning;

#define SECTOR_BYTES 32
#define LAST_RANK (UINT8_MAX - 1)

typedef struct ncu_flags {
    char text[80];
} ncu_flags;

ncu_flags flags_to_collect(metric which);

/* Takes ncu's name, its label, or "label (name)". */
meaning metric_find(const char *name, const char *unit);

void readings_clear(readings *self);
void readings_set(readings *self, metric which, uint8_t rank, double value);

/* The details page has some figures only in the prose of ncu's rules. */
void readings_from_remark(readings *self, const char *remark);

/* Works out the metrics that follow from others. */
void readings_complete(readings *self);

/* The stall that takes the most of the warps' time, or METRIC_COUNT if none takes 30%. */
metric top_stall(const double *values);

static inline bool known(double value) {
    return !isnan(value);
}

/* Of those that are known. */
static inline double greater(double first, double second) {
    return first > second || !known(second) ? first : second;
}

#endif
