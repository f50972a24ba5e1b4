/* A condition variable for hand-offs that are often only microseconds away. Waking a thread that
 * has gone to sleep takes longer than a small transfer does, so waiters first stay awake for a
 * moment. */
#ifndef WW_BASE_BELL_H
#define WW_BASE_BELL_H

#include "base/clock.h"

#include <stdatomic.h>

#define WW_LINGER_SECONDS 150e-6

/* Starts zeroed. Every call is made with the lock held, and a wait may end for no reason. */
typedef struct ww_bell {
    pthread_cond_t rung;
    atomic_uint rings;
    unsigned lingering;
} ww_bell;

/* Wakes at least `count` waiters: all that are still awake, and sleepers to make up the number. */
static inline void ww_bell_ring(ww_bell *bell, unsigned count) {
    bell->rings++;
    for (unsigned i = bell->lingering; i < count; i++) {
        pthread_cond_signal(&bell->rung);
    }
    bell->lingering = 0;
}

static inline void ww_bell_ring_all(ww_bell *bell) {
    ww_bell_ring(bell, 0);
    pthread_cond_broadcast(&bell->rung);
}

/* Returns whether the bell rang. */
static inline bool ww_bell_linger(ww_bell *bell, pthread_mutex_t *lock) {
    unsigned seen = bell->rings;
    bell->lingering++;
    pthread_mutex_unlock(lock);
    double end = ww_now() + WW_LINGER_SECONDS;
    while (bell->rings == seen && ww_now() < end) {
        sched_yield();
    }
    /* Blocking on the lock would be the sleep that this is here to avoid. */
    for (int tries = 0; pthread_mutex_trylock(lock) != 0; tries++) {
        if (tries == 200) {
            pthread_mutex_lock(lock);
            break;
        }
        sched_yield();
    }
    bell->lingering -= bell->rings == seen;
    return bell->rings != seen;
}

/* For a thread that has run out of work. It lingers only if it has `just_worked`, which this
 * clears; otherwise every small job would keep all such threads awake. */
static inline void ww_bell_idle(ww_bell *bell, pthread_mutex_t *lock, bool *just_worked) {
    if (!*just_worked || !ww_bell_linger(bell, lock)) {
        pthread_cond_wait(&bell->rung, lock);
    }
    *just_worked = false;
}

/* Like ww_nap_until. */
static inline bool ww_bell_nap(ww_bell *bell, pthread_mutex_t *lock, double deadline) {
    return ww_bell_linger(bell, lock) || ww_nap_until(&bell->rung, lock, deadline);
}

#endif
