#include "core/workers.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/thread.h"

void ww_workers_init(ww_workers *workers, unsigned limit, const cpu_set_t *cpus) {
    *workers = (ww_workers){.limit = limit, .cpus = *cpus};
    pthread_mutex_init(&workers->lock, NULL);
    TAILQ_INIT(&workers->jobs);
}

/* Whether an earlier job of its series is listed; with `with_room`, one that can use another
 * worker. */
static bool is_behind(const ww_workers *workers, const ww_job *job, bool with_room) {
    for (const ww_job *earlier = TAILQ_FIRST(&workers->jobs); job->series && earlier != job;
         earlier = TAILQ_NEXT(earlier, link)) {
        if (earlier->series == job->series && (!with_room || earlier->running < earlier->limit)) {
            return true;
        }
    }
    return false;
}

/* The job with the fewest workers that can use another; the longest waiting among equals. */
static ww_job *neediest(const ww_workers *workers) {
    ww_job *best = NULL;
    ww_job *job = NULL;
    TAILQ_FOREACH(job, &workers->jobs, link) {
        if (job->running < job->limit && (!best || job->running < best->running) &&
            !is_behind(workers, job, true)) {
            best = job;
        }
    }
    return best;
}

static void review_fairness(ww_workers *workers) {
    bool unfair = false;
    const ww_job *job = NULL;
    TAILQ_FOREACH(job, &workers->jobs, link) {
        unfair |= job->running == 0 && !is_behind(workers, job, false);
    }
    workers->unfair = unfair;
}

/* The rest of its series goes with it. */
static void move_to_back(ww_workers *workers, ww_job *job) {
    ww_job *next = TAILQ_NEXT(job, link);
    TAILQ_REMOVE(&workers->jobs, job, link);
    TAILQ_INSERT_TAIL(&workers->jobs, job, link);
    while (job->series && next && next != job) {
        ww_job *later = next;
        next = TAILQ_NEXT(later, link);
        if (later->series == job->series) {
            TAILQ_REMOVE(&workers->jobs, later, link);
            TAILQ_INSERT_TAIL(&workers->jobs, later, link);
        }
    }
}

static void unlist(ww_workers *workers, ww_job *job) {
    if (job->listed) {
        TAILQ_REMOVE(&workers->jobs, job, link);
        job->listed = false;
        workers->listed--;
        review_fairness(workers);
    }
}

static void *work(void *argument) {
    ww_workers *workers = argument;
    pthread_setaffinity_np(pthread_self(), sizeof workers->cpus, &workers->cpus);
    pthread_mutex_lock(&workers->lock);
    for (bool just_worked = false; !workers->closing;) {
        ww_job *job = neediest(workers);
        if (!job) {
            ww_bell_idle(&workers->job_listed, &workers->lock, &just_worked);
            continue;
        }
        just_worked = true;
        job->running++;
        workers->busy++;
        review_fairness(workers);
        pthread_mutex_unlock(&workers->lock);
        bool gave_way = job->run(job);
        pthread_mutex_lock(&workers->lock);
        job->running--;
        workers->busy--;
        if (!gave_way) {
            unlist(workers, job);
        } else if (job->listed) {
            move_to_back(workers, job);
            ww_bell_ring(&workers->job_listed, 1);
        }
        if (!job->listed && job->running == 0) {
            ww_bell_ring_all(&workers->job_ended);
        }
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static unsigned demand(const ww_workers *workers) {
    unsigned total = workers->busy;
    const ww_job *job = NULL;
    TAILQ_FOREACH(job, &workers->jobs, link) {
        total += job->limit - job->running;
    }
    return total;
}

ww_status ww_workers_submit(ww_workers *workers, ww_job *job) {
    pthread_mutex_lock(&workers->lock);
    job->running = 0;
    job->listed = true;
    workers->listed++;
    TAILQ_INSERT_TAIL(&workers->jobs, job, link);
    review_fairness(workers);
    ww_status status = WW_OK;
    while (status == WW_OK && workers->started < workers->limit &&
           workers->started < demand(workers)) {
        status = ww_thread_start(&workers->threads[workers->started], work, workers);
        workers->started += status == WW_OK;
    }
    bool hopeless = workers->started == 0;
    if (hopeless) {
        unlist(workers, job);
    }
    ww_bell_ring(&workers->job_listed, job->limit);
    pthread_mutex_unlock(&workers->lock);
    return hopeless ? ww_error_last()->status : WW_OK;
}

bool ww_workers_wait(ww_workers *workers, ww_job *job, bool withdraw) {
    pthread_mutex_lock(&workers->lock);
    if (withdraw) {
        unlist(workers, job);
    }
    double deadline = ww_now() + WW_NAP_SECONDS;
    bool in_time = true;
    while ((job->listed || job->running > 0) && in_time) {
        in_time = ww_bell_nap(&workers->job_ended, &workers->lock, deadline) && ww_now() < deadline;
    }
    bool ended = !job->listed && job->running == 0;
    pthread_mutex_unlock(&workers->lock);
    return ended;
}

typedef struct loop {
    ww_job job;
    void (*step)(void *argument, size_t index);
    void *argument;
    size_t count;
    atomic_size_t next;
} loop;

static bool run_loop(ww_job *job) {
    loop *self = (loop *)job;
    for (size_t index = 0; (index = self->next++) < self->count;) {
        self->step(self->argument, index);
    }
    return false;
}

void ww_workers_for_each(ww_workers *workers, size_t count, void (*step)(void *, size_t),
                         void *argument) {
    loop self = {{.run = run_loop}, step, argument, count, 0};
    self.job.limit = (unsigned)ww_min(count > 0 ? count - 1 : 0, workers->limit - 1);
    bool helped = self.job.limit > 0 && ww_workers_submit(workers, &self.job) == WW_OK;
    run_loop(&self.job);
    while (helped && !ww_workers_wait(workers, &self.job, true)) {
    }
}

void ww_workers_close(ww_workers *workers) {
    pthread_mutex_lock(&workers->lock);
    workers->closing = true;
    ww_bell_ring_all(&workers->job_listed);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < workers->started; i++) {
        pthread_join(workers->threads[i], NULL);
    }
    pthread_mutex_destroy(&workers->lock);
}
