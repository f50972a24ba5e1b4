/* A launch's metrics, and those that follow from them or from ncu's remarks. */
#include "advise_metric.h"

#include <stdlib.h>
#include <string.h>

void readings_clear(readings *self) {
    self->has_remarks = self->some_conflicts = self->some_uncoalesced = false;
    for (metric i = 0; i < METRIC_COUNT; i++) {
        self->values[i] = NAN;
        self->ranks[i] = UINT8_MAX;
    }
}

void readings_set(readings *self, metric which, uint8_t rank, double value) {
    if (known(value) && rank < self->ranks[which]) {
        self->values[which] = value;
        self->ranks[which] = rank;
    }
}

static void fall_back(readings *self, metric which, double value) {
    readings_set(self, which, LAST_RANK, value >= 0 && value < 1e19 ? value : NAN);
}

/* Remarks are not localised. */
static double number_after(const char *remark, const char *words) {
    const char *place = strstr(remark, words);
    if (!place) {
        return NAN;
    }
    place += strlen(words);
    return *place >= '0' && *place <= '9' ? strtod(place, NULL) : NAN;
}

static void read_stall(readings *self, const char *remark) {
#define STALL_REMARK(id, name, label, words) words,
    static const char *const reasons[] = {STALLS(STALL_REMARK)};
    const char *start = strstr(remark, "cycles being stalled");
    size_t sentence = start ? strcspn(start, ".") : 0;
    for (int i = 0; start && i < STALL_COUNT; i++) {
        if (memmem(start, sentence, reasons[i], strlen(reasons[i]))) {
            fall_back(self, FIRST_STALL + i, number_after(remark, "represents about "));
        }
    }
}

static void read_pipe(readings *self, const char *remark) {
    static const char *const names[] = {"Tensor", "FP64", "FMA", "ALU", "XU"};
    /* Some GPUs count two pipes as one. */
    const char *part = strstr(remark, "dominated by its ");
    const char *subject =
        part && strncmp(remark, "Shared", 6) == 0 ? part + strlen("dominated by its ") : remark;
    for (metric pipe = PIPE_TENSOR; pipe <= PIPE_XU; pipe++) {
        const char *name = names[pipe - PIPE_TENSOR];
        if (strncmp(subject, name, strlen(name)) == 0) {
            fall_back(self, pipe, number_after(remark, "highest-utilized pipeline ("));
        }
    }
}

static void read_excess(readings *self, const char *remark, metric total, metric ideal) {
    double all = number_after(remark, "of the total ");
    fall_back(self, total, all);
    fall_back(self, ideal, all - number_after(remark, "a total of "));
}

void readings_from_remark(readings *self, const char *remark) {
    self->has_remarks |= *remark != '\0';
    self->some_conflicts |= strstr(remark, "Uncoalesced shared access, expected") != NULL;
    self->some_uncoalesced |= strstr(remark, "Uncoalesced global access, expected") != NULL;
    read_stall(self, remark);
    read_pipe(self, remark);
    if (strstr(remark, "excessive wavefronts")) {
        read_excess(self, remark, WAVEFRONTS, IDEAL_WAVEFRONTS);
    } else if (strstr(remark, "excessive sectors")) {
        read_excess(self, remark, SECTORS, IDEAL_SECTORS);
    } else if (strstr(remark, "way bank conflict")) {
        bool loads = strstr(remark, "for shared loads") != NULL;
        fall_back(self, loads ? LOAD_CONFLICTS : STORE_CONFLICTS,
                  number_after(remark, "results in "));
        fall_back(self, loads ? LOAD_WAVEFRONTS : STORE_WAVEFRONTS,
                  number_after(remark, "of the overall "));
    }
}

static double percent(double part, double whole) {
    if (!known(part) || !known(whole)) {
        return NAN;
    }
    return part <= 0 || whole <= 0 ? 0 : part >= whole ? 100 : 100 * part / whole;
}

static double sum_of_known(double first, double second) {
    return !known(first) ? second : !known(second) ? first : first + second;
}

static void complete_conflicts(readings *self) {
    const double *value = self->values;
    double all = value[WAVEFRONTS];
    double excess = all - value[IDEAL_WAVEFRONTS];
    /* The hardware's counters come second, since they also count waits for L1's other clients. */
    if (!known(excess)) {
        all = sum_of_known(value[LOAD_WAVEFRONTS], value[STORE_WAVEFRONTS]);
        excess = sum_of_known(value[LOAD_CONFLICTS], value[STORE_CONFLICTS]);
    }
    /* An SM's shared memory serves one wavefront a cycle. */
    fall_back(self, CONFLICT_COST, percent(excess, value[ACTIVE_CYCLES] * value[SMS]));
    fall_back(self, CONFLICT_SHARE, percent(excess, all));
    if (value[STATIC_SHARED] + value[DYNAMIC_SHARED] == 0) {
        fall_back(self, CONFLICT_SHARE, 0);
    }
}

/* The sectors miss writes to host memory, and PCIe's counters miss NVLink. */
static void complete_link(readings *self) {
    const double *value = self->values;
    double bytes = sum_of_known(value[HOST_SECTORS], value[PEER_SECTORS]) * SECTOR_BYTES;
    bytes = greater(bytes, greater(value[PCIE_READS], value[PCIE_WRITES]) * value[DURATION]);
    /* Any profiled launch moves some tens of kilobytes over PCIe. */
    fall_back(self, LINK_RATE, bytes < 256e3 ? 0 : bytes / value[DURATION]);
}

void readings_complete(readings *self) {
    const double *value = self->values;
    /* ncu remarks on any excess at all, if it has the counters of SourceCounters. */
    if (self->has_remarks && known(value[BRANCHES])) {
        for (metric count = WAVEFRONTS; count <= IDEAL_SECTORS; count++) {
            bool some = count < SECTORS ? self->some_conflicts : self->some_uncoalesced;
            fall_back(self, count, some ? NAN : 0);
        }
    }
    complete_conflicts(self);
    fall_back(self, WASTED_SECTORS, percent(value[SECTORS] - value[IDEAL_SECTORS], value[SECTORS]));
    fall_back(self, DRAM_BYTES, value[DRAM_RATE] * value[DURATION]);
    complete_link(self);
    fall_back(self, SM_IDLE, 100 - percent(value[ACTIVE_CYCLES], value[ELAPSED_CYCLES]));
    double local = sum_of_known(value[LOCAL_LOADS], value[LOCAL_STORES]);
    local = known(local) ? local : value[SPILLS];
    fall_back(self, LOCAL_SHARE, local == 0 ? 0 : percent(local, value[INSTRUCTIONS]));
    for (int i = 0; i < STALL_COUNT; i++) {
        fall_back(self, FIRST_STALL + i,
                  percent(value[CYCLES_LONG_SCOREBOARD + i], value[WARP_CYCLES]));
    }
}

metric top_stall(const double *values) {
    metric top = METRIC_COUNT;
    for (metric stall = FIRST_STALL; stall < FIRST_STALL + STALL_COUNT; stall++) {
        top = values[stall] > (top == METRIC_COUNT ? 30 : values[top]) ? stall : top;
    }
    return top;
}
