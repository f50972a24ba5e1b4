/* What the proxy knows of the PE that it serves. Its threads make no CUDA call, since one could
 * wait for the kernel that waits for them; delivery.c has the exception. */
#ifndef WW_PROXY_SITE_H
#define WW_PROXY_SITE_H

#include "core/context.h"

#include <warpway/detail/layout.h>

typedef struct ww_site {
    ww_context *context;
    const ww_pe *pe;
    wwi_health *health;
} ww_site;

static inline uint64_t ww_health_failure(const wwi_health *health) {
    return __atomic_load_n(&health->failure, __ATOMIC_SEQ_CST);
}

/* The first failure stands. Returns whether this is it. */
static inline bool ww_health_fail(wwi_health *health, uint64_t failure) {
    return failure && __atomic_compare_exchange_n(&health->failure, &(uint64_t){0}, failure, false,
                                                  __ATOMIC_SEQ_CST, __ATOMIC_RELAXED);
}

static inline bool ww_health_has_left(const wwi_health *health, int pe) {
    return __atomic_load_n(&health->left[pe], __ATOMIC_ACQUIRE);
}

/* Host memory near the GPU, which kernels see at `view`. */
typedef struct ww_shared_pages {
    char *host;
    char *view;
    uint64_t size;
} ww_shared_pages;

/* Both are called with the GPU entered. The second takes pages that the first has left zeroed. */
ww_status ww_site_pin(ww_shared_pages *pages, const ww_site *site, uint64_t size);
void ww_site_unpin(ww_shared_pages *pages, const ww_site *site);

/* On the CPUs near the GPU. */
ww_status ww_site_start_thread(pthread_t *thread, const ww_site *site, const char *name,
                               void *(*run)(void *), void *argument);

/* To or from a caller's host memory, unless the heap has failed and the caller may have it back. */
void ww_site_copy(const ww_site *site, void *destination, const void *source, uint64_t size);

/* How long a thread that has been idle may sleep while a kernel could post: from 50 us to 0.5 ms.
 */
static inline double ww_site_nap(double idle) {
    return idle < 400e-6 ? 50e-6 : idle < 4e-3 ? idle / 8 : 500e-6;
}

#endif
