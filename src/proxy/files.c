#include "proxy/files.h"

#include "base/numbers.h"
#include "proxy/ring.h"

#include <stdlib.h>

/* As much as a core's own cache holds. */
#define STAGING_SIZE (2 * WW_MIB)
#define MOST_STAGED (256 * WW_KIB)
#define MOST_IN_BATCH 256
#define MOST_HELD_FILES 256
#define SPIN_SECONDS 30e-6
#define LINGER_SECONDS 1e-3

typedef struct clerk {
    ww_file_proxy *proxy;
    pthread_t thread;
    ww_holdings held;
    unsigned closings; /* the context's, when `held` was last right */
    ww_segment_list segments;
    ww_ring ring;
} clerk;

struct ww_file_proxy {
    ww_site site;
    ww_shared_pages pages;
    atomic_bool stopping;
    pthread_t watcher;
    bool is_watched;
    pthread_mutex_t error_lock;
    ww_error error;
    unsigned count;
    unsigned started;
    clerk clerks[];
};

static void drop_stale_files(clerk *self) {
    unsigned closings = self->proxy->site.context->endpoint_closings;
    if (closings != self->closings || self->held.stores.count > MOST_HELD_FILES) {
        ww_holdings_release(&self->held);
        self->closings = closings;
    }
}

static ww_status move(clerk *self, const ww_task *task) {
    const ww_site *site = &self->proxy->site;
    const wwi_request *request = &task->request;
    bool put = request->op == WWI_PUT;
    drop_stale_files(self);
    ww_store *store = NULL;
    ww_range range = {.address = request->remote, .memory = task->local, .size = request->size};
    WW_TRY(ww_endpoint_hold(&store, &self->held, site->context, request->remote.endpoint));
    if (!store->lent) {
        store->lent = true;
    }
    WW_TRY(ww_store_check(store, put ? WW_PUT : WW_GET, range));
    self->segments.count = 0;
    WW_TRY(ww_store_split(&self->segments, store, range, put));
    if (put && (request->flags & WWI_PROXY_COPIES)) {
        ww_site_copy(site, task->local, (void *)request->operand, request->size);
        WW_TRY(wwi_fault_status(ww_health_failure(site->health)));
    }
    for (size_t i = 0; i < self->segments.count; i++) {
        WW_TRY(ww_segment_move(&self->segments.items[i], put));
    }
    if (!put && (request->flags & WWI_PROXY_COPIES)) {
        ww_site_copy(site, (void *)request->operand, task->local, request->size);
        return wwi_fault_status(ww_health_failure(site->health));
    }
    return WW_OK;
}

static ww_status noted(ww_file_proxy *proxy, ww_status status) {
    if (status != WW_OK) {
        pthread_mutex_lock(&proxy->error_lock);
        if (proxy->error.status == WW_OK) {
            proxy->error = *ww_error_last();
        }
        pthread_mutex_unlock(&proxy->error_lock);
    }
    return status;
}

/* Returns whether there was anything to do. */
static bool serve_batch(clerk *self) {
    ww_task task;
    uint64_t echoed = 0;
    uint64_t effort = 0;
    while (effort < MOST_IN_BATCH && ww_ring_take(&task, &self->ring)) {
        bool moves = task.request.op != WWI_QUIET;
        ww_ring_finish(&self->ring, &task, moves ? noted(self->proxy, move(self, &task)) : WW_OK,
                       task.request.operand);
        echoed += moves ? 0 : task.request.operand;
        effort += moves ? 16 + (task.request.size / 512) : 1;
    }
    if (echoed) {
        __atomic_store_n(&self->ring.memory->echoed, self->ring.memory->echoed + echoed,
                         __ATOMIC_RELAXED);
    }
    return ww_ring_retire(&self->ring) || effort > 0;
}

static void *serve(void *argument) {
    clerk *self = argument;
    ww_file_proxy *proxy = self->proxy;
    for (double idle_since = 0; !proxy->stopping;) {
        bool failed = ww_health_failure(proxy->site.health);
        if (!failed && serve_batch(self)) {
            idle_since = 0;
            continue;
        }
        drop_stale_files(self);
        double now = ww_now();
        idle_since = idle_since > 0 ? idle_since : now;
        double idle = now - idle_since;
        if (idle > LINGER_SECONDS) {
            ww_holdings_release(&self->held);
            ww_ring_sleep(&self->ring, !failed, -1,
                          failed || ww_ring_is_empty(&self->ring) ? WW_FOREVER : ww_site_nap(idle));
        } else if (idle > SPIN_SECONDS) {
            sched_yield();
        }
    }
    ww_holdings_release(&self->held);
    free(self->segments.items);
    return NULL;
}

/* A kernel cannot wake a thread, so one looks at the rings for all that sleep. */
static void *watch(void *argument) {
    ww_file_proxy *proxy = argument;
    for (double woke = 0; !proxy->stopping;) {
        for (unsigned i = 0; i < proxy->count; i++) {
            if (ww_ring_oversleeps(&proxy->clerks[i].ring)) {
                ww_ring_wake(&proxy->clerks[i].ring);
                woke = ww_now();
            }
        }
        nanosleep(&(struct timespec){.tv_nsec = (long)(ww_site_nap(ww_now() - woke) * 1e9)}, NULL);
    }
    return NULL;
}

static ww_status start(ww_file_proxy *proxy, wwi_ring *rings) {
    uint64_t each = ww_ring_size(STAGING_SIZE, MOST_STAGED);
    WW_TRY(
        ww_site_pin(&proxy->pages, &proxy->site, ww_round_up(each * proxy->count, WW_HUGE_PAGE)));
    for (; proxy->started < proxy->count; proxy->started++) {
        clerk *next = &proxy->clerks[proxy->started];
        next->proxy = proxy;
        WW_TRY(ww_ring_open(&next->ring, &proxy->pages, each * proxy->started, STAGING_SIZE,
                            MOST_STAGED));
        WW_TRY(ww_site_start_thread(&next->thread, &proxy->site, "warpway-files", serve, next));
        rings[proxy->started] = next->ring.issuer;
    }
    if (proxy->site.context->gpu) {
        WW_TRY(ww_site_start_thread(&proxy->watcher, &proxy->site, "warpway-watch", watch, proxy));
        proxy->is_watched = true;
    }
    return WW_OK;
}

ww_status ww_file_proxy_open(ww_file_proxy **proxy, wwi_ring *rings, uint32_t *count,
                             const ww_site *site) {
    *count = (uint32_t)ww_min(site->context->settings.threads, WWI_FILE_RINGS);
    ww_file_proxy *made = calloc(1, sizeof *made + (*count * sizeof(clerk)));
    if (!made) {
        return ww_fail_memory();
    }
    made->site = *site;
    made->count = *count;
    pthread_mutex_init(&made->error_lock, NULL);
    ww_status status = start(made, rings);
    if (status != WW_OK) {
        ww_file_proxy_close(made);
        return status;
    }
    *proxy = made;
    return WW_OK;
}

void ww_file_proxy_stop(ww_file_proxy *proxy) {
    if (!proxy || atomic_exchange(&proxy->stopping, true)) {
        return;
    }
    for (unsigned i = 0; i < proxy->started; i++) {
        ww_ring_wake(&proxy->clerks[i].ring);
    }
    for (unsigned i = 0; i < proxy->started; i++) {
        pthread_join(proxy->clerks[i].thread, NULL);
    }
    if (proxy->is_watched) {
        pthread_join(proxy->watcher, NULL);
    }
}

void ww_file_proxy_close(ww_file_proxy *proxy) {
    if (!proxy) {
        return;
    }
    ww_file_proxy_stop(proxy);
    for (unsigned i = 0; i < proxy->count; i++) {
        ww_ring_close(&proxy->clerks[i].ring);
    }
    ww_site_unpin(&proxy->pages, &proxy->site);
    pthread_mutex_destroy(&proxy->error_lock);
    free(proxy);
}

ww_status ww_file_proxy_check(ww_file_proxy *proxy) {
    if (!proxy) {
        return WW_OK;
    }
    pthread_mutex_lock(&proxy->error_lock);
    ww_status status = ww_error_recall(&proxy->error);
    proxy->error.status = WW_OK;
    pthread_mutex_unlock(&proxy->error_lock);
    return status;
}

uint64_t ww_file_proxy_progress(const ww_file_proxy *proxy) {
    uint64_t sum = 0;
    for (unsigned i = 0; proxy && i < proxy->count; i++) {
        sum += ww_ring_progress(&proxy->clerks[i].ring);
    }
    return sum;
}
