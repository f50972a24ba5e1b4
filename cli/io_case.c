#include "io_case.h"

#include "cli.h"
#include "noise.h"
#include "residency.h"

#include <string.h>
#include <time.h>

/* Between two rounds, an interrupt is noticed. */
#define LONGEST_ROUND 1.0

const percentile case_percentiles[CASE_PERCENTILES] = {
    {"p50", 0.5}, {"p90", 0.9}, {"p99", 0.99}, {"p99.9", 0.999}};

/* Latencies are counted by the exponent and first six mantissa bits of their float. */
#define BUCKET_SHIFT 17
#define BUCKETS (1 << (31 - BUCKET_SHIFT))

typedef struct run {
    io_case *entry;
    rig *rig;
    crew *crew;
    uint64_t position; /* in the order of the file's blocks */
    uint64_t histogram[BUCKETS];
} run;

static uint32_t bucket_of(float seconds) {
    uint32_t bits = 0;
    memcpy(&bits, &seconds, sizeof bits);
    return (bits >> BUCKET_SHIFT) % BUCKETS;
}

static float middle_of(uint32_t bucket) {
    uint32_t bits = ((2 * bucket) + 1) << (BUCKET_SHIFT - 1);
    float seconds = 0;
    memcpy(&seconds, &bits, sizeof bits);
    return seconds;
}

static void find_percentiles(const run *self) {
    uint64_t below = 0;
    size_t found = 0;
    for (uint32_t bucket = 0; bucket < BUCKETS; bucket++) {
        below += self->histogram[bucket];
        while (found < CASE_PERCENTILES &&
               (double)below >= case_percentiles[found].share * (double)self->entry->requests) {
            self->entry->latencies[found++] = middle_of(bucket);
        }
    }
}

static double cpu_seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

/* No block comes twice in a round, so a cold one is cold and no two puts overlap. */
static bool set_up_round(run *self, size_t count) {
    io_case *entry = self->entry;
    rig *on = self->rig;
    uint64_t blocks = on->size / entry->work.block;
    on->requests.count = count;
    for (size_t i = 0; i < count; i++) {
        uint64_t block = self->position++ % blocks;
        block = entry->random ? noise_shuffle(block, blocks) : block;
        on->requests.offsets[i] = block * entry->work.block;
        on->requests.latencies[i] = 0;
    }
    if (entry->cold && !residency_evict(on->descriptor, on->size)) {
        outcome_note(&entry->result, WW_ERR_UNAVAILABLE, "the file stays in the page cache");
    } else if (!entry->cold && !residency_warm(on->descriptor, on->size)) {
        outcome_note(&entry->result, WW_ERR_UNAVAILABLE,
                     "the file does not fit in the page cache; lower --size");
    }
    return rig_prepare(&entry->result, on, &entry->work);
}

/* Returns the seconds that `count` requests took. */
static double run_round(run *self, size_t count, bool counted) {
    io_case *entry = self->entry;
    rig *on = self->rig;
    if (!set_up_round(self, count)) {
        return 0;
    }
    uint64_t before[CASE_PATHS];
    for (ww_path path = 0; path < CASE_PATHS; path++) {
        before[path] = crew_bytes(self->crew, path);
    }

    double cpu_start = cpu_seconds_now();
    double start = seconds_now();
    bool done = crew_run(&entry->result, self->crew, on->requests);
    if (done && entry->cold && entry->work.operation == WW_PUT) {
        done = outcome_note(&entry->result, ww_endpoint_flush(on->context, on->endpoint), NULL);
    }
    double seconds = seconds_now() - start;
    double cpu_seconds = cpu_seconds_now() - cpu_start;

    entry->wrong |= done && !rig_verify(&entry->result, on, &entry->work);
    if (done && counted) {
        entry->requests += count;
        entry->seconds += seconds;
        entry->cpu_seconds += cpu_seconds;
        for (ww_path path = 0; path < CASE_PATHS; path++) {
            entry->paths[path] += crew_bytes(self->crew, path) - before[path];
        }
        for (size_t i = 0; i < count; i++) {
            self->histogram[bucket_of((float)on->requests.latencies[i])]++;
        }
    }
    return seconds;
}

/* The first round pays for set-up. Those that follow grow until one is long enough to foretell the
 * rate, and only the rounds after that count. */
static void run_rounds(run *self, double seconds, size_t most) {
    io_case *entry = self->entry;
    size_t threads = entry->work.threads;
    double aim = seconds < LONGEST_ROUND ? seconds : LONGEST_ROUND;
    size_t count = threads;
    bool counted = false;
    run_round(self, count, false);
    while (entry->result.status == WW_OK && !self->rig->interrupted &&
           entry->seconds < 0.75 * seconds) {
        double took = run_round(self, count, counted);
        counted |= took >= aim / 8 || count == most;
        double growth = counted ? aim / took : aim / took / 4;
        double next = (double)count * (growth < 64 ? growth : 64);
        count = next < (double)most ? (size_t)next / threads * threads : most;
        count = count > threads ? count : threads;
    }
}

void case_run(io_case *self, rig *on, double seconds) {
    size_t most = on->memory_size / self->work.block;
    most = most < RIG_MOST_REQUESTS ? most : RIG_MOST_REQUESTS;
    most -= most % self->work.threads;
    if (most == 0) {
        outcome_note(&self->result, WW_ERR_UNAVAILABLE,
                     "the file has fewer blocks than there are threads; raise --size");
        return;
    }
    run state = {.entry = self,
                 .rig = on,
                 .crew = crew_create(&self->result, on->context, on->endpoint, self->work)};
    if (state.crew) {
        run_rounds(&state, seconds, most);
        find_percentiles(&state);
    }
    crew_destroy(state.crew);
}
