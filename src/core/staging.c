#include "core/staging.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "platform/topology.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static uint64_t slot_bytes(const ww_staging *staging) {
    return staging->chunk_size + (staging->gpu ? WW_SLOT_ENTRIES * sizeof(ww_scatter_entry) : 0);
}

void ww_staging_init(ww_staging *staging, ww_settings *settings, ww_gpu *gpu, int numa_node) {
    *staging = (ww_staging){.chunk_size = settings->chunk_size,
                            .timeout = (double)settings->timeout_ms / 1000,
                            .numa_node = numa_node,
                            .gpu = gpu};
    pthread_mutex_init(&staging->lock, NULL);
    pthread_cond_init(&staging->returned, NULL);
    staging->limit = (unsigned)ww_max(settings->staging_size / slot_bytes(staging), 1);
    /* Two slots a worker, and one for callers who serve themselves. */
    settings->threads = ww_min(settings->threads, ww_max((staging->limit - 1) / 2, 1));
    staging->reserve = (unsigned)settings->threads;
}

static void destroy_slot(ww_staging *staging, ww_slot *slot) {
    if (slot->device) {
        ww_gpu_free(staging->gpu, slot->device);
        staging->device_buffers--;
    }
    if (slot->sent) {
        ww_gpu_event_destroy(slot->sent);
    }
    if (slot->view) {
        ww_gpu_unpin(staging->gpu, slot->host);
    }
    if (!ww_gpu_stuck(staging->gpu)) {
        munmap(slot->host, slot_bytes(staging));
    }
    free(slot);
}

static ww_status pin_slot(ww_staging *staging, ww_slot *slot) {
    /* Faulting the pages in here lets workers do it side by side; the driver would do it under
     * its one lock. */
    for (uint64_t at = 0; at < slot_bytes(staging); at += (uint64_t)getpagesize()) {
        slot->host[at] = 0;
    }
    slot->entries = (ww_scatter_entry *)(slot->host + staging->chunk_size);
    WW_TRY(ww_gpu_pin(&slot->view, staging->gpu, slot->host, slot_bytes(staging), false));
    return ww_gpu_event_create(&slot->sent);
}

static ww_status make_slot(ww_slot **made, ww_staging *staging) {
    ww_slot *slot = calloc(1, sizeof *slot);
    char *host = slot ? ww_pages_alloc(slot_bytes(staging), staging->numa_node) : NULL;
    if (!host) {
        free(slot);
        return ww_fail_memory();
    }
    slot->host = host;
    /* Copy-on-write after a fork would part the process from the pages that DMA uses. */
    madvise(host, slot_bytes(staging), MADV_DONTFORK);
    ww_status status = staging->gpu ? pin_slot(staging, slot) : WW_OK;
    if (status != WW_OK) {
        destroy_slot(staging, slot);
        return status;
    }
    *made = slot;
    return WW_OK;
}

/* Called with the lock held, which it drops. The slot last returned goes out first: it is the
 * likeliest to be in the CPU's cache. */
static ww_status claim(ww_slot **slot, ww_staging *staging) {
    staging->taken++;
    *slot = staging->idle;
    if (*slot) {
        staging->idle = (*slot)->next;
    } else {
        staging->made++;
    }
    pthread_mutex_unlock(&staging->lock);
    ww_status status = *slot ? WW_OK : make_slot(slot, staging);
    if (status != WW_OK) {
        pthread_mutex_lock(&staging->lock);
        staging->taken--;
        staging->made--;
        pthread_cond_signal(&staging->returned);
        pthread_mutex_unlock(&staging->lock);
    }
    return status;
}

ww_status ww_staging_take(ww_slot **slot, ww_staging *staging) {
    double deadline = ww_now() + staging->timeout;
    pthread_mutex_lock(&staging->lock);
    while (staging->taken == staging->limit) {
        if (!ww_wait_until(&staging->returned, &staging->lock, deadline)) {
            pthread_mutex_unlock(&staging->lock);
            return ww_fail(WW_ERR_TIMEOUT,
                           "no staging buffer came free in %g s (WARPWAY_TIMEOUT_MS); other "
                           "reads of this context have stalled",
                           staging->timeout);
        }
    }
    return claim(slot, staging);
}

ww_slot *ww_staging_take_spare(ww_staging *staging) {
    ww_slot *slot = NULL;
    pthread_mutex_lock(&staging->lock);
    if (staging->limit - staging->taken <= staging->reserve) {
        pthread_mutex_unlock(&staging->lock);
        return NULL;
    }
    return claim(&slot, staging) == WW_OK ? slot : NULL;
}

ww_status ww_staging_add_device(ww_staging *staging, ww_slot *slot) {
    if (!slot->device) {
        WW_TRY(ww_gpu_alloc(&slot->device, staging->chunk_size));
        staging->device_buffers++;
    }
    return WW_OK;
}

void ww_staging_return(ww_staging *staging, ww_slot *slot) {
    if (!slot) {
        return;
    }
    pthread_mutex_lock(&staging->lock);
    staging->taken--;
    slot->next = staging->idle;
    staging->idle = slot;
    pthread_cond_signal(&staging->returned);
    pthread_mutex_unlock(&staging->lock);
}

void ww_staging_abandon(ww_slot *slot) {
    free(slot);
}

void ww_staging_trim(ww_staging *staging) {
    pthread_mutex_lock(&staging->lock);
    ww_slot *slot = staging->idle;
    staging->idle = NULL;
    staging->made = staging->taken;
    pthread_mutex_unlock(&staging->lock);
    while (slot) {
        ww_slot *next = slot->next;
        destroy_slot(staging, slot);
        slot = next;
    }
}

void ww_staging_close(ww_staging *staging) {
    ww_staging_trim(staging);
    pthread_cond_destroy(&staging->returned);
    pthread_mutex_destroy(&staging->lock);
}

void ww_staging_usage(uint64_t *host, uint64_t *gpu, ww_staging *staging) {
    pthread_mutex_lock(&staging->lock);
    if (host) {
        *host = staging->made * slot_bytes(staging);
    }
    if (gpu) {
        *gpu = staging->device_buffers * staging->chunk_size;
    }
    pthread_mutex_unlock(&staging->lock);
}
