/* cuFile's reads and writes, blocking and in batches. */
#include "base/clock.h"
#include "base/containers.h"
#include "platform/cufile_symbols.h"

#include <errno.h>

/* In compat mode each entry of a batch holds a bounce buffer until it is collected, and cuFile
 * hangs when it runs out. It has more small ones than large ones. */
#define CREDITS 128
#define LARGE_ENTRY_CREDITS 4

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t credits_returned = PTHREAD_COND_INITIALIZER;
static unsigned credits_left = CREDITS;
static WW_ARRAY(CUfileBatchHandle_t) idle_batches;

void ww_cufile_run(ww_cufile_io *io) {
    pthread_rwlock_rdlock(&ww_cufile_quiet);
    errno = 0;
    io->result = io->write ? ww_cufile.cuFileWrite(io->handle, io->base, io->size, io->file_offset,
                                                   io->base_offset)
                           : ww_cufile.cuFileRead(io->handle, io->base, io->size, io->file_offset,
                                                  io->base_offset);
    if (io->result == -1) {
        io->result = errno ? -errno : -EIO;
    }
    pthread_rwlock_unlock(&ww_cufile_quiet);
}

static ssize_t result_of(const CUfileIOEvents_t *event) {
    ssize_t result = (ssize_t)event->ret;
    if (result == -1 || (result >= 0 && event->status != CUFILE_COMPLETE)) {
        return -EIO;
    }
    return result;
}

static ww_status collect(CUfileBatchHandle_t batch, unsigned count, double timeout) {
    CUfileIOEvents_t events[WW_CUFILE_MOST_BATCH];
    ww_wait wait = {0};
    while (count > 0) {
        unsigned got = count;
        struct timespec nap = {.tv_nsec = (long)(WW_NAP_SECONDS * 1e9)};
        if (ww_cufile.cuFileBatchIOGetStatus(batch, count, &got, events, &nap).err) {
            got = 0;
        }
        for (const CUfileIOEvents_t *event = events; event < events + got; event++) {
            if (!(event->status & (CUFILE_WAITING | CUFILE_PENDING))) {
                ((ww_cufile_io *)event->cookie)->result = result_of(event);
                count--;
                wait = (ww_wait){0};
            }
        }
        if (ww_waited(&wait) > timeout) {
            ww_cufile.cuFileBatchIOCancel(batch);
            return ww_fail(
                WW_ERR_TIMEOUT,
                "cuFile finished no request of a batch in %g s (WARPWAY_TIMEOUT_MS), and "
                "may yet use their memory; is the storage hung?",
                timeout);
        }
        if (got == 0) {
            ww_pause(wait.seconds);
        }
    }
    return WW_OK;
}

static ww_status run_on(CUfileBatchHandle_t *batch, ww_cufile_io *ios, unsigned count,
                        double timeout) {
    if (!*batch) {
        WW_TRY(ww_cufile_check(ww_cufile.cuFileBatchIOSetUp(batch, ww_cufile.batch_size),
                               "cannot set up a batch"));
    }
    CUfileIOParams_t entries[WW_CUFILE_MOST_BATCH];
    for (unsigned i = 0; i < count; i++) {
        entries[i] = (CUfileIOParams_t){
            .mode = CUFILE_BATCH,
            .u.batch = {ios[i].base, ios[i].file_offset, ios[i].base_offset, ios[i].size},
            .fh = ios[i].handle,
            .opcode = ios[i].write ? CUFILE_WRITE : CUFILE_READ,
            .cookie = &ios[i]};
    }
    WW_TRY(ww_cufile_check(ww_cufile.cuFileBatchIOSubmit(*batch, count, entries, 0),
                           "refuses a batch"));
    return collect(*batch, count, timeout);
}

static ww_status run_part(ww_cufile_io *ios, unsigned count, unsigned credits, double timeout) {
    pthread_mutex_lock(&lock);
    /* Whoever holds credits has a deadline. */
    while (credits_left < credits) {
        pthread_cond_wait(&credits_returned, &lock);
    }
    credits_left -= credits;
    CUfileBatchHandle_t batch =
        idle_batches.count ? idle_batches.items[--idle_batches.count] : NULL;
    pthread_mutex_unlock(&lock);

    pthread_rwlock_rdlock(&ww_cufile_quiet);
    ww_status status = run_on(&batch, ios, count, timeout);
    pthread_rwlock_unlock(&ww_cufile_quiet);

    pthread_mutex_lock(&lock);
    /* One that has failed may have entries under way, for which destroying it would wait. */
    if (status == WW_OK) {
        status = WW_APPEND(idle_batches, batch);
    }
    credits_left += credits;
    pthread_cond_broadcast(&credits_returned);
    pthread_mutex_unlock(&lock);
    return status;
}

ww_status ww_cufile_run_batch(ww_cufile_io *ios, size_t count, double timeout) {
    for (const ww_cufile_io *end = ios + count; ios < end;) {
        unsigned taken = 0;
        unsigned credits = 0;
        for (; ios + taken < end && taken < ww_cufile.batch_size; taken++) {
            unsigned price = ios[taken].size > WW_CUFILE_BLOCK ? LARGE_ENTRY_CREDITS : 1;
            if (credits + price > CREDITS) {
                break;
            }
            credits += price;
        }
        WW_TRY(run_part(ios, taken, credits, timeout));
        ios += taken;
    }
    return WW_OK;
}
