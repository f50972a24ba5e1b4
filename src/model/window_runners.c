/* Keeps a few windows under way, each with a thread and a scratch buffer. Their reads are served in
 * order, so one window is unpacked while the next is in flight. */
#include "model/window.h"

#include "base/clock.h"
#include "base/thread.h"
#include "model/model.h"

#include <stdlib.h>
#include <warpway/text.h>

#define RUNNERS 3
/* Windows on the host are smaller, so that they are still in the CPU's cache when they are used. */
#define HOST_DIVISOR 4

typedef struct runner {
    struct race *race;
    ww_scratch *scratch;
    ww_report report;
    ww_io_options io;
    pthread_t thread;
} runner;

typedef struct race {
    ww_passage *passage;
    ww_window_plan plan;
    atomic_size_t next;
    _Atomic(uint64_t) bytes_done;
    runner runners[RUNNERS];

    pthread_mutex_t lock;
    pthread_cond_t ended;
    unsigned running;
    ww_error failure;
} race;

/* Stops the race with this thread's last failure, unless it has stopped already. */
static void stop(race *self) {
    pthread_mutex_lock(&self->lock);
    if (!self->passage->stopped) {
        self->failure = *ww_error_last();
        self->passage->stopped = true;
    }
    pthread_mutex_unlock(&self->lock);
}

static void *run(void *argument) {
    runner *me = argument;
    race *self = me->race;
    const ww_window_plan *plan = &self->plan;
    ww_status status = WW_OK;
    for (size_t i = 0; !self->passage->stopped && (i = self->next++) < plan->windows.count;) {
        const ww_window *window = &plan->windows.items[i];
        status = ww_window_load(self->passage, plan->parts.items + window->first, window->count,
                                me->scratch->memory, &me->io);
        if (status != WW_OK) {
            stop(self);
        } else {
            self->bytes_done += window->bytes;
        }
    }
    ww_scratch_return(self->passage->context, me->scratch, status);
    pthread_mutex_lock(&self->lock);
    self->running--;
    pthread_cond_signal(&self->ended);
    pthread_mutex_unlock(&self->lock);
    return NULL;
}

static ww_status equip(runner *me, race *self, const ww_io_options *io) {
    me->race = self;
    me->io = *io;
    me->io.report = io->report ? &me->report : NULL;
    ww_context *context = self->passage->context;
    ww_status status =
        ww_scratch_take(&me->scratch, context, self->passage->on_gpu, self->plan.most_room);
    if (status == WW_ERR_NO_MEMORY) {
        return ww_fail(status,
                       "unpacking or transforming needs %s beside the tensors, which %s cannot "
                       "spare; lower WARPWAY_WINDOW_SIZE",
                       ww_size_format(self->plan.most_room).text,
                       self->passage->on_gpu ? context->device : "the host");
    }
    return status;
}

static ww_status start(runner *me, race *self, const ww_io_options *io) {
    WW_TRY(equip(me, self, io));
    me->io.progress = NULL;
    pthread_mutex_lock(&self->lock);
    ww_status status = ww_thread_start(&me->thread, run, me);
    self->running += status == WW_OK;
    pthread_mutex_unlock(&self->lock);
    if (status != WW_OK) {
        ww_scratch_return(self->passage->context, me->scratch, status);
    }
    return status;
}

/* The runners' own waits have the deadlines. */
static void supervise(race *self, ww_progress *progress) {
    pthread_mutex_lock(&self->lock);
    while (self->running > 0) {
        if (ww_nap(&self->ended, &self->lock) || self->passage->stopped) {
            continue;
        }
        pthread_mutex_unlock(&self->lock);
        if (ww_progress_tell(progress, self->bytes_done) != WW_OK) {
            stop(self);
        }
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);
}

static ww_status run_all(race *self, const ww_io_options *io, ww_progress *progress) {
    if (self->plan.windows.count == 1) {
        WW_TRY(equip(self->runners, self, io));
        self->running = 1;
        run(self->runners);
        return ww_error_recall(&self->failure);
    }
    WW_TRY(start(self->runners, self, io));
    /* Where memory is short, fewer will do. */
    size_t started = 1;
    while (started < ww_min(RUNNERS, self->plan.windows.count) &&
           start(&self->runners[started], self, io) == WW_OK) {
        started++;
    }
    supervise(self, progress);
    for (size_t i = 0; i < started; i++) {
        pthread_join(self->runners[i].thread, NULL);
    }
    /* This outranks an earlier failure: the caller must learn that work may yet land. */
    ww_gpu *gpu = self->passage->context->gpu;
    return self->passage->stopped && ww_gpu_stuck(gpu) ? ww_gpu_fail_stuck(gpu)
                                                       : ww_error_recall(&self->failure);
}

ww_status ww_windows_load(ww_passage *passage, const ww_sheet_list *sheets, const ww_io_options *io,
                          ww_progress *progress) {
    double began = ww_now();
    race *self = calloc(1, sizeof *self);
    if (!self) {
        return ww_fail_memory();
    }
    self->passage = passage;
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->ended, NULL);
    uint64_t room = passage->context->settings.window_size / (passage->on_gpu ? 1 : HOST_DIVISOR);
    ww_status status = ww_windows_plan(&self->plan, passage->model, sheets, room);
    if (status == WW_OK) {
        progress->idle = true;
        status = run_all(self, io, progress);
    }
    if (status == WW_OK) {
        status = ww_progress_tell(progress, self->bytes_done);
    }
    for (size_t i = 0; i < RUNNERS; i++) {
        self->runners[i].report.seconds = i == 0 ? ww_now() - began : 0;
        ww_report_move(io->report, &self->runners[i].report);
    }
    pthread_cond_destroy(&self->ended);
    pthread_mutex_destroy(&self->lock);
    free(self->plan.parts.items);
    free(self->plan.windows.items);
    free(self);
    return status;
}
