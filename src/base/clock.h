/* Monotonic time, in seconds, for deadlines and reports. */
#ifndef WW_BASE_CLOCK_H
#define WW_BASE_CLOCK_H

#include <pthread.h>
#include <stdbool.h>
#include <time.h>

static inline double ww_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + ((double)now.tv_nsec * 1e-9);
}

/* Returns false once the deadline has passed. */
static inline bool ww_wait_until(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                 double deadline) {
    struct timespec until = {.tv_sec = (time_t)deadline};
    until.tv_nsec = (long)((deadline - (double)until.tv_sec) * 1e9);
    return pthread_cond_clockwait(condition, mutex, CLOCK_MONOTONIC, &until) == 0;
}

#endif
