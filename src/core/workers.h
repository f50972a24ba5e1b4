/* A context's worker threads, shared fairly among the jobs of all its callers. */
#ifndef WW_CORE_WORKERS_H
#define WW_CORE_WORKERS_H

#include "base/bell.h"
#include "base/error.h"
#include "platform/topology.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

typedef struct ww_job {
    /* Runs on up to `limit` workers at once. Returns true if it gave way with work still left. */
    bool (*run)(struct ww_job *job);
    unsigned limit;
    /* Jobs with the same one, unless it is NULL, are served in order rather than side by side. */
    const void *series;

    unsigned running;
    bool listed; /* more workers may still join */
    TAILQ_ENTRY(ww_job) link;
} ww_job;

typedef struct ww_workers {
    pthread_mutex_t lock;
    ww_bell job_listed;
    ww_bell job_ended;
    TAILQ_HEAD(, ww_job) jobs;
    atomic_bool unfair;
    atomic_uint listed;
    bool closing;
    cpu_set_t cpus;
    unsigned limit;
    unsigned started;
    unsigned busy;
    pthread_t threads[256];
} ww_workers;

void ww_workers_init(ww_workers *workers, unsigned limit, const cpu_set_t *cpus);
void ww_workers_close(ww_workers *workers);

/* Starts threads as jobs need them. It fails only if there is none and none can be started. */
ww_status ww_workers_submit(ww_workers *workers, ww_job *job);

/* Returns true once the job has ended, or false after a nap. With `withdraw`, workers that
 * have not joined it yet no longer will. */
bool ww_workers_wait(ww_workers *workers, ww_job *job, bool withdraw);

/* Calls `step` for each index below `count`, on this thread and on workers that are free. */
void ww_workers_for_each(ww_workers *workers, size_t count,
                         void (*step)(void *argument, size_t index), void *argument);

static inline bool ww_workers_have_several_jobs(const ww_workers *workers) {
    return workers->listed > 1;
}

/* Whether some job has no worker. Jobs that have had a turn should then give way. */
static inline bool ww_workers_wanted(const ww_workers *workers) {
    return workers->unfair;
}

#endif
