/* docs/advise.md states these rules. A metric that is absent is NAN, and so proves nothing. */
#include "advise_verdict.h"

/* Of a unit's peak. */
#define SATURATED 80
#define BUSY 60

#define LAUNCH_SECONDS 4e-6
#define LEAST_LINK_RATE 8e9

typedef enum weight {
    HARMLESS,
    COSTS,
    BOUNDS
} weight;

/* L1's own figure is left out, since it counts only the cycles in which an SM is active. */
static double memory_load(const double *value) {
    return greater(value[MEMORY], greater(value[DRAM], value[L2]));
}

static double load(const double *value) {
    return greater(memory_load(value), value[COMPUTE]);
}

static bool waits_for_memory(const double *value) {
    metric stall = top_stall(value);
    return stall == STALL_LONG_SCOREBOARD || stall == STALL_LG;
}

static weight weigh(bool costs, bool bounds) {
    return !costs ? HARMLESS : bounds ? BOUNDS : COSTS;
}

static weight weigh_grid(const double *value) {
    bool leaves_sms = value[GRID] < 0.8 * value[SMS];
    bool leaves_warps = value[WAVES] < 0.6 && !(value[ACHIEVED] >= 35) && !(load(value) >= BUSY);
    /* So few blocks cannot keep the SMs busy, whatever else was measured. */
    bool plain = value[GRID] < 0.25 * value[SMS] && !known(load(value));
    return weigh((leaves_sms || leaves_warps) && !(load(value) >= SATURATED),
                 load(value) < BUSY || plain);
}

static weight weigh_tail(const double *value) {
    double waves = value[WAVES];
    bool ragged = (waves > 1 && waves < 1.5) || (waves > 2 && waves < 2.3);
    return weigh(ragged && value[SM_IDLE] >= 25 && load(value) < SATURATED, load(value) < BUSY);
}

static weight weigh_spills(const double *value) {
    bool uncounted = !known(value[LOCAL_SHARE]) &&
                     (value[LOCAL_LOADS] > 0 || value[LOCAL_STORES] > 0 || value[SPILLS] > 0);
    return weigh(value[LOCAL_SHARE] >= 2 || uncounted, value[LOCAL_SHARE] >= 10);
}

static weight weigh_conflicts(const double *value) {
    metric stall = top_stall(value);
    bool felt = known(value[CONFLICT_COST])
                    ? value[CONFLICT_COST] >= 30 && !(value[COMPUTE] > value[L1])
                    : value[L1] >= BUSY || stall == STALL_SHORT_SCOREBOARD || stall == STALL_MIO;
    return weigh(value[CONFLICT_SHARE] >= 20 && !(value[CONFLICT_COST] < 10) &&
                     !(value[DRAM] >= SATURATED),
                 felt);
}

static weight weigh_coalescing(const double *value) {
    bool matters = (memory_load(value) >= 50 && !(value[COMPUTE] > memory_load(value))) ||
                   waits_for_memory(value);
    /* The caches may serve the excess, and leave DRAM only what is needed. */
    bool absorbed =
        value[DRAM] >= SATURATED && value[DRAM_BYTES] < 1.25 * value[IDEAL_SECTORS] * SECTOR_BYTES;
    return weigh(value[WASTED_SECTORS] >= 25 && matters, value[WASTED_SECTORS] >= 45 && !absorbed);
}

static weight weigh_divergence(const double *value) {
    double share = value[THREADS] / (value[BLOCK] < 32 ? value[BLOCK] : 32);
    bool felt = value[COMPUTE] >= 40 || (share <= 0.5 && !waits_for_memory(value));
    /* Tensor instructions take whole warps, so it is the others that diverge. */
    return weigh(share <= 0.75 && !(value[DRAM] >= SATURATED),
                 share <= 0.625 && felt && !(value[PIPE_TENSOR] >= BUSY));
}

static finding busiest_memory(const double *value) {
    double near = memory_load(value) - 5;
    return value[DRAM] >= near                       ? DRAM_BOUND
           : value[L2] >= near                       ? L2_BOUND
           : value[L1] >= near && known(value[DRAM]) ? L1_BOUND
                                                     : MEMORY_BOUND;
}

static finding busiest_pipe(const double *value) {
    metric top = PIPE_TENSOR;
    for (metric pipe = PIPE_TENSOR; pipe <= PIPE_XU; pipe++) {
        top = value[pipe] > value[top] || !known(value[top]) ? pipe : top;
    }
    return value[top] >= 0.8 * value[COMPUTE] ? TENSOR_BOUND + (top - PIPE_TENSOR) : COMPUTE_BOUND;
}

/* In a tie the earlier wins: the driver gives an SM only as much shared memory as the other limits
 * can use, so that one often ties without being the cause. */
static finding occupancy_limiter(const double *value) {
    static const finding causes[] = {FEW_BY_SMALL_BLOCKS, FEW_BY_REGISTERS, FEW_BY_LARGE_BLOCKS,
                                     FEW_BY_SHARED, FEW_BY_BARRIERS};
    if (!known(value[FIT_REGISTERS]) || !known(value[FIT_SHARED])) {
        return FEW_WARPS;
    }
    metric least = FIT_REGISTERS;
    for (metric limit = FIT_BARRIERS; limit >= FIT_BLOCKS; limit--) {
        least = value[limit] <= value[least] ? limit : least;
    }
    return causes[least - FIT_BLOCKS];
}

/* UNKNOWN if there are warps enough. */
static finding low_occupancy(const double *value) {
    finding limiter = occupancy_limiter(value);
    /* Half is enough for most kernels, but blocks of one warp lose it for nothing. */
    if (value[THEORETICAL] < 45 || (value[THEORETICAL] <= 50 && limiter == FEW_BY_SMALL_BLOCKS)) {
        return limiter;
    }
    if (value[ACHIEVED] < 35) {
        return known(value[THEORETICAL]) ? FEW_BY_IMBALANCE : limiter;
    }
    return UNKNOWN;
}

static finding kind_of_wait(const double *value) {
    switch (top_stall(value)) {
    case STALL_LONG_SCOREBOARD:
        return WAITS_FOR_MEMORY;
    case STALL_LG:
    case STALL_TEX:
    case STALL_DRAIN:
        return WAITS_FOR_QUEUE;
    case STALL_SHORT_SCOREBOARD:
    case STALL_MIO:
        return WAITS_FOR_SHARED;
    case STALL_BARRIER:
        return WAITS_FOR_BARRIER;
    case STALL_WAIT:
    case STALL_MATH:
    case STALL_GMMA:
        return WAITS_FOR_RESULTS;
    case STALL_BRANCH:
    case STALL_FETCH:
    case STALL_CONSTANT:
        return WAITS_FOR_CODE;
    case STALL_MEMBAR:
    case STALL_SLEEP:
        return WAITS_FOR_OTHERS;
    default:
        return WAITS;
    }
}

/* A full PCIe link leaves every unit of the GPU nearly idle. */
static bool may_be_on_link(const double *value) {
    metric stall = top_stall(value);
    bool on_memory = stall == METRIC_COUNT || kind_of_wait(value) <= WAITS_FOR_QUEUE;
    bool sms_wait = value[COMPUTE] < 0.05 * (100 - value[SM_IDLE]) && value[L1] < 15 &&
                    !(value[WARP_CYCLES] < 50);
    bool passes_dram_by = value[L2] >= 1 && value[L2] < 20 && value[DRAM] < value[L2] / 2;
    return !known(value[LINK_RATE]) && on_memory && sms_wait && passes_dram_by &&
           value[GRID] >= 4 && value[DURATION] >= 20e-6;
}

/* Apart from any fault of the code. */
static finding limit_of(const double *value) {
    if (load(value) >= SATURATED ||
        (load(value) >= BUSY && known(value[COMPUTE]) && known(memory_load(value)))) {
        return value[COMPUTE] == load(value) && value[COMPUTE] != memory_load(value)
                   ? busiest_pipe(value)
                   : busiest_memory(value);
    }
    if (!known(value[COMPUTE]) || !known(memory_load(value))) {
        return UNKNOWN;
    }
    finding few = low_occupancy(value);
    return few == UNKNOWN && known(value[ACHIEVED]) ? kind_of_wait(value) : few;
}

static void need(verdict *self, const double *value, metric which, const char *purpose) {
    if (!known(value[which]) && !self->missing[which]) {
        self->missing[which] = purpose;
    }
}

static void need_range(verdict *self, const double *value, metric first, metric last,
                       const char *purpose) {
    for (metric which = first; which <= last; which++) {
        need(self, value, which, purpose);
    }
}

static void list_missing(verdict *self, const double *value) {
    finding bound = self->findings[0];
    need(self, value, DURATION, "time");
    need_range(self, value, COMPUTE, DRAM, "throughput");
    if (!(load(value) >= SATURATED)) {
        need_range(self, value, THEORETICAL, ACHIEVED, "occupancy");
        need(self, value, GRID, "the grid");
        need(self, value, known(value[WAVES]) ? WAVES : SMS, "the grid");
    }
    if (bound == FEW_WARPS) {
        need_range(self, value, FIT_BLOCKS, FIT_SHARED, "occupancy's limiter");
    }
    if (bound == UNKNOWN_IF_LINK) {
        need_range(self, value, PCIE_READS, PEER_SECTORS, "traffic over a link");
    }
    if (bound == COMPUTE_BOUND) {
        need_range(self, value, PIPE_TENSOR, PIPE_XU, "the busiest pipe");
    }
    bool wants_stalls = bound == UNKNOWN || bound == WAITS || bound == DRAM_BOUND;
    if (wants_stalls && top_stall(value) == METRIC_COUNT && !known(value[FIRST_STALL])) {
        need(self, value, CYCLES_LONG_SCOREBOARD, "stalls");
        need(self, value, WARP_CYCLES, "stalls");
    }
    if (!known(value[LOCAL_SHARE])) {
        need_range(self, value, LOCAL_LOADS, LOCAL_STORES, "spills");
        need(self, value, INSTRUCTIONS, "spills");
    }
    if (!known(value[CONFLICT_SHARE])) {
        need_range(self, value, WAVEFRONTS, IDEAL_WAVEFRONTS, "bank conflicts");
    }
    if (!known(value[WASTED_SECTORS])) {
        need_range(self, value, SECTORS, IDEAL_SECTORS, "coalescing");
    }
    need(self, value, THREADS, "divergence");
}

static void add(verdict *self, finding found) {
    self->findings[self->count++] = found;
}

/* A fault that bounds the kernel comes before the limit that it causes. */
static void find_faults(verdict *self, const double *value) {
    const struct {
        finding fault;
        weight weight;
    } faults[] = {{SMALL_GRID, weigh_grid(value)},        {GRID_TAIL, weigh_tail(value)},
                  {SPILLING, weigh_spills(value)},        {BANK_CONFLICTS, weigh_conflicts(value)},
                  {UNCOALESCED, weigh_coalescing(value)}, {DIVERGENCE, weigh_divergence(value)}};
    const size_t count = sizeof faults / sizeof *faults;
    for (size_t i = 0; i < count; i++) {
        if (faults[i].weight == BOUNDS) {
            add(self, faults[i].fault);
        }
    }
    if (self->count == 0) {
        add(self, limit_of(value));
    }
    for (size_t i = 0; i < count; i++) {
        if (faults[i].weight == COSTS) {
            add(self, faults[i].fault);
        }
    }
    finding bound = self->findings[0];
    bool few_warps = bound == SMALL_GRID || (bound >= FEW_BY_REGISTERS && bound <= FEW_WARPS);
    if (few_warps && kind_of_wait(value) != WAITS) {
        add(self, kind_of_wait(value));
    }
}

verdict verdict_on(const double *value) {
    verdict self = {0};
    bool idle = !(load(value) >= BUSY);
    if (load(value) < BUSY && value[DURATION] < LAUNCH_SECONDS) {
        add(&self, TOO_SHORT);
        return self;
    }
    if (idle && value[LINK_RATE] >= LEAST_LINK_RATE) {
        add(&self, LINK_BOUND);
        if (value[WASTED_SECTORS] >= 25) {
            add(&self, UNCOALESCED);
        }
    } else if (idle && may_be_on_link(value)) {
        add(&self, UNKNOWN_IF_LINK);
    } else {
        find_faults(&self, value);
    }
    list_missing(&self, value);
    return self;
}

size_t evidence_for(metric shown[MOST_EVIDENCE + 1], finding found, const double *value) {
    const metric *listed = advice_on[found].evidence;
    size_t count = 0;
    for (size_t i = 0; i < MOST_EVIDENCE && listed[i] != DURATION; i++) {
        /* A count of nothing is no evidence. */
        quantity kind = metrics[listed[i]].kind;
        if (kind == WHOLE || kind == BYTES ? value[listed[i]] > 0 : known(value[listed[i]])) {
            shown[count++] = listed[i];
        }
    }
    if (top_stall(value) != METRIC_COUNT && found != TOO_SHORT) {
        shown[count++] = top_stall(value);
    } else if (!known(value[FIRST_STALL]) && known(value[CYCLES_LONG_SCOREBOARD])) {
        shown[count++] = CYCLES_LONG_SCOREBOARD;
    }
    return count;
}
