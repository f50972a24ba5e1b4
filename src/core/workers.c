#include "core/workers.h"

#include "base/clock.h"

#include <signal.h>
#include <string.h>

void ww_workers_init(ww_workers *workers, unsigned limit, const cpu_set_t *cpus) {
    *workers = (ww_workers){.limit = limit, .cpus = *cpus};
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->job_listed, NULL);
    pthread_cond_init(&workers->job_ended, NULL);
    TAILQ_INIT(&workers->jobs);
}

/* The job with the fewest workers that can use another; the longest waiting among equals. */
static ww_job *neediest(const ww_workers *workers) {
    ww_job *best = NULL;
    ww_job *job = NULL;
    TAILQ_FOREACH(job, &workers->jobs, link) {
        if (job->running < job->limit && (!best || job->running < best->running)) {
            best = job;
        }
    }
    return best;
}

static void review_fairness(ww_workers *workers) {
    const ww_job *job = neediest(workers);
    workers->unfair = job && job->running == 0;
}

static void unlist(ww_workers *workers, ww_job *job) {
    if (job->listed) {
        TAILQ_REMOVE(&workers->jobs, job, link);
        job->listed = false;
        review_fairness(workers);
    }
}

static void *work(void *argument) {
    ww_workers *workers = argument;
    pthread_setname_np(pthread_self(), "warpway");
    pthread_setaffinity_np(pthread_self(), sizeof workers->cpus, &workers->cpus);
    pthread_mutex_lock(&workers->lock);
    while (!workers->closing) {
        ww_job *job = neediest(workers);
        if (!job) {
            pthread_cond_wait(&workers->job_listed, &workers->lock);
            continue;
        }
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
            TAILQ_REMOVE(&workers->jobs, job, link);
            TAILQ_INSERT_TAIL(&workers->jobs, job, link);
            pthread_cond_signal(&workers->job_listed);
        }
        if (!job->listed && job->running == 0) {
            pthread_cond_broadcast(&workers->job_ended);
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

/* Workers block every signal, which leaves the application's signals to its own threads. */
static int start_thread(ww_workers *workers) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(&workers->threads[workers->started], NULL, work, workers);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    workers->started += error == 0;
    return error;
}

ww_status ww_workers_submit(ww_workers *workers, ww_job *job) {
    pthread_mutex_lock(&workers->lock);
    job->running = 0;
    job->listed = true;
    TAILQ_INSERT_TAIL(&workers->jobs, job, link);
    review_fairness(workers);
    int error = 0;
    while (!error && workers->started < workers->limit && workers->started < demand(workers)) {
        error = start_thread(workers);
    }
    bool hopeless = workers->started == 0;
    if (hopeless) {
        unlist(workers, job);
    }
    for (unsigned i = 0; i < job->limit; i++) {
        pthread_cond_signal(&workers->job_listed);
    }
    pthread_mutex_unlock(&workers->lock);
    if (hopeless) {
        return ww_fail_native(WW_ERR_NO_MEMORY, error,
                              "cannot start a worker thread: %s; is the process limit reached?",
                              strerror(error));
    }
    return WW_OK;
}

bool ww_workers_wait(ww_workers *workers, ww_job *job, bool withdraw) {
    pthread_mutex_lock(&workers->lock);
    if (withdraw) {
        unlist(workers, job);
    }
    double deadline = ww_now() + WW_NAP_SECONDS;
    bool in_time = true;
    while ((job->listed || job->running > 0) && in_time) {
        in_time = ww_nap(&workers->job_ended, &workers->lock) && ww_now() < deadline;
    }
    bool ended = !job->listed && job->running == 0;
    pthread_mutex_unlock(&workers->lock);
    return ended;
}

void ww_workers_close(ww_workers *workers) {
    pthread_mutex_lock(&workers->lock);
    workers->closing = true;
    pthread_cond_broadcast(&workers->job_listed);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < workers->started; i++) {
        pthread_join(workers->threads[i], NULL);
    }
    pthread_cond_destroy(&workers->job_ended);
    pthread_cond_destroy(&workers->job_listed);
    pthread_mutex_destroy(&workers->lock);
}
