#include "proxy/site.h"

#include "base/thread.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>

ww_status ww_site_pin(ww_shared_pages *pages, const ww_site *site, uint64_t size) {
    ww_context *context = site->context;
    if (!(pages->host = ww_pages_alloc(size, context->crew.staging.numa_node))) {
        return ww_fail_system(errno, "the proxy", "allocate its rings");
    }
    pages->size = size;
    /* After a fork, the first write would move a page away from under the GPU or the NIC. */
    madvise(pages->host, size, MADV_DONTFORK);
    pages->view = context->gpu ? NULL : pages->host;
    return context->gpu ? ww_gpu_pin(&pages->view, context->gpu, pages->host, size, false) : WW_OK;
}

void ww_site_unpin(ww_shared_pages *pages, const ww_site *site) {
    if (pages->view && site->context->gpu) {
        ww_gpu_unpin(site->context->gpu, pages->host);
    }
    if (pages->host) {
        munmap(pages->host, pages->size);
    }
    *pages = (ww_shared_pages){0};
}

ww_status ww_site_start_thread(pthread_t *thread, const ww_site *site, const char *name,
                               void *(*run)(void *), void *argument) {
    WW_TRY(ww_thread_start(thread, run, argument));
    const cpu_set_t *cpus = &site->context->crew.workers.cpus;
    if (CPU_COUNT(cpus) > 0) {
        pthread_setaffinity_np(*thread, sizeof *cpus, cpus);
    }
    pthread_setname_np(*thread, name);
    return WW_OK;
}

void ww_site_copy(const ww_site *site, void *destination, const void *source, uint64_t size) {
    __atomic_fetch_add(&site->health->copying, 1, __ATOMIC_SEQ_CST);
    if (!ww_health_failure(site->health)) {
        memcpy(destination, source, size);
    }
    __atomic_fetch_sub(&site->health->copying, 1, __ATOMIC_SEQ_CST);
}
