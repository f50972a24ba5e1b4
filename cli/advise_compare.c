#include "advise_compare.h"

#include <stdlib.h>
#include <string.h>

/* One launch's time moves this much from run to run. */
#define NOISE_RATIO 1.05
#define NOISE_SECONDS 0.5e-6

/* Each round pairs what the stricter ones left. */
typedef enum likeness {
    SAME_SHAPE,
    SAME_NAME,
    SAME_BUT_PARAMETERS,
    ANY,
} likeness;

typedef struct side {
    const kernel **left; /* not yet paired */
    size_t count;
} side;

static int by_likeness(const kernel *one, const kernel *other, likeness wanted) {
    if (wanted == ANY) {
        return 0;
    }
    if (wanted == SAME_BUT_PARAMETERS) {
        return one->stem == other->stem ? memcmp(one->name, other->name, one->stem)
                                        : order_of((double)one->stem, (double)other->stem);
    }
    int order = strcmp(one->name, other->name);
    if (order || wanted != SAME_SHAPE) {
        return order;
    }
    order = order_of(one->values[GRID], other->values[GRID]);
    return order ? order : order_of(one->values[BLOCK], other->values[BLOCK]);
}

static int by_likeness_and_order(const void *first, const void *second, void *wanted) {
    const kernel *one = *(const kernel *const *)first;
    const kernel *other = *(const kernel *const *)second;
    int order = by_likeness(one, other, *(likeness *)wanted);
    return order ? order : order_of((double)one->order, (double)other->order);
}

static pair pair_of(const kernel *before, const kernel *after) {
    pair both = {before, after, after, UNCHANGED};
    if (!known(after->mean - before->mean)) {
        both.outcome = UNTIMED;
    } else if (fabs(after->mean - before->mean) >= NOISE_SECONDS) {
        both.outcome = after->mean > before->mean * NOISE_RATIO   ? REGRESSED
                       : before->mean > after->mean * NOISE_RATIO ? IMPROVED
                                                                  : UNCHANGED;
    }
    return both;
}

/* Returns the end of the pairs that it made. */
static pair *match(pair *pairs, side *before, side *after, likeness wanted) {
    qsort_r((void *)before->left, before->count, sizeof(kernel *), by_likeness_and_order, &wanted);
    qsort_r((void *)after->left, after->count, sizeof(kernel *), by_likeness_and_order, &wanted);
    const kernel **old = before->left;
    const kernel **old_end = old + before->count;
    const kernel **fresh = after->left;
    const kernel **fresh_end = fresh + after->count;
    before->count = after->count = 0;
    while (old < old_end || fresh < fresh_end) {
        int order = old == old_end       ? 1
                    : fresh == fresh_end ? -1
                                         : by_likeness(*old, *fresh, wanted);
        if (order < 0) {
            before->left[before->count++] = *old++;
        } else if (order > 0) {
            after->left[after->count++] = *fresh++;
        } else {
            *pairs++ = pair_of(*old++, *fresh++);
        }
    }
    return pairs;
}

static double stake(const pair *both) {
    if (!both->before || !both->after) {
        return both->latest->total;
    }
    return fabs(both->after->mean - both->before->mean) * both->after->launches;
}

static int by_outcome_and_stake(const void *first, const void *second) {
    const pair *one = first;
    const pair *other = second;
    int order = (int)one->outcome - (int)other->outcome;
    order = order ? order : order_of(stake(other), stake(one));
    return order ? order : order_of((double)one->latest->order, (double)other->latest->order);
}

static side side_of(const kernel **room, const profile *whole) {
    for (size_t i = 0; i < whole->kernel_count; i++) {
        room[i] = &whole->kernels[i];
    }
    return (side){room, whole->kernel_count};
}

pair *compare_profiles(size_t *count, const profile *before, const profile *after) {
    size_t most = before->kernel_count + after->kernel_count;
    pair *pairs = calloc(most, sizeof *pairs);
    const kernel **room = (const kernel **)calloc(most, sizeof(kernel *));
    if (!pairs || !room) {
        free(pairs);
        free((void *)room);
        return NULL;
    }
    side old = side_of(room, before);
    side fresh = side_of(room + old.count, after);
    pair *end = pairs;
    /* Two profiles of one kernel each are of two versions, whatever their names. */
    for (likeness wanted = SAME_SHAPE; wanted <= (most == 2 ? ANY : SAME_BUT_PARAMETERS);
         wanted++) {
        end = match(end, &old, &fresh, wanted);
    }
    for (size_t i = 0; i < old.count; i++) {
        *end++ = (pair){old.left[i], NULL, old.left[i], ONLY_BEFORE};
    }
    for (size_t i = 0; i < fresh.count; i++) {
        *end++ = (pair){NULL, fresh.left[i], fresh.left[i], ONLY_AFTER};
    }
    free((void *)room);
    *count = (size_t)(end - pairs);
    qsort(pairs, *count, sizeof *pairs, by_outcome_and_stake);
    return pairs;
}

size_t compare_metrics(metric changed[METRIC_COUNT], const pair *both) {
    /* A metric must move by a factor, and by more than a floor. */
    static const struct {
        metric which;
        double factor;
        double floor;
    } watched[] = {{SMS, 1, 0},
                   {SM_CLOCK, 1.05, 0},
                   {GRID, 1, 0},
                   {BLOCK, 1, 0},
                   {REGISTERS, 1, 0},
                   {STATIC_SHARED, 1.02, 0},
                   {DYNAMIC_SHARED, 1.02, 0},
                   {LOCAL_SHARE, 1.2, 1},
                   {CONFLICT_SHARE, 1.1, 5},
                   {WASTED_SECTORS, 1.1, 5},
                   {THREADS, 1.05, 1},
                   {INSTRUCTIONS, 1.05, 0},
                   {DRAM_BYTES, 1.1, 1e6},
                   {LINK_RATE, 1.05, 1e9},
                   {THEORETICAL, 1, 1},
                   {ACHIEVED, 1.2, 5},
                   {SM_IDLE, 1.2, 10},
                   {PIPE_TENSOR, 1.2, 10},
                   {PIPE_FP64, 1.2, 10},
                   {L2_HITS, 1.2, 10},
                   {DRAM, 1.05, 4},
                   {L1, 1.2, 20},
                   {COMPUTE, 1.05, 4}};
    const double *before = both->before->values;
    const double *after = both->after->values;
    size_t count = 0;
    for (size_t i = 0; i < sizeof watched / sizeof *watched; i++) {
        metric which = watched[i].which;
        if (fabs(after[which] - before[which]) > watched[i].floor &&
            (after[which] > before[which] * watched[i].factor ||
             before[which] > after[which] * watched[i].factor)) {
            changed[count++] = which;
        }
    }
    for (metric stall = FIRST_STALL; stall < FIRST_STALL + STALL_COUNT; stall++) {
        if (fabs(after[stall] - before[stall]) > 15) {
            changed[count++] = stall;
        }
    }
    return count;
}
