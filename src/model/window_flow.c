/* Runs the windows' transfer, and finishes each window from its gate. */
#include "model/window.h"

#include "base/trace.h"
#include "codec/codec.h"

#include <stdlib.h>
#include <string.h>
#include <warpway/text.h>

/* A third of the ring is being read, a third is on the link, and the rest allows for stragglers. */
#define GPU_WINDOWS 6
/* On the host every worker has windows of its own, which are still in its cache when it uses them.
 */
#define HOST_WINDOWS 96

typedef struct flow {
    ww_gate gate;
    ww_passage *passage;
    ww_scratch *ring;
    uint64_t ring_size;
    atomic_size_t oldest; /* window that is not done */

    /* The GPU has one window at a time, since it is far faster than the link. */
    pthread_mutex_t lock;
    ww_scratch *notes; /* that window's tasks, then its tiles */
    ww_gpu_event *ended;
    bool started;
    ww_wait wait;
} flow;

static bool has_room(const flow *self, const ww_window *window) {
    /* GCC makes a plain read of an atomic that stands alone as a subscript. */
    const ww_window *oldest = &self->passage->windows.items[atomic_load(&self->oldest)];
    return window <= oldest || window->end - oldest->begin <= self->ring_size;
}

static bool is_open(ww_gate *gate, const ww_segment *segment) {
    return !segment->moved || has_room((flow *)gate, (const ww_window *)segment->moved);
}

/* A CRC is linear, so each summand adds its own part to its tensor's, in any order. */
static ww_status judge(const ww_passage *passage, const ww_window *window,
                       const ww_pack_task *tasks, const ww_crc_tile *tiles) {
    for (size_t i = 0, part = window->parts.first; i < window->tasks.count; i++) {
        while (passage->task_ends.items[part] <= window->tasks.first + i) {
            part++;
        }
        if (tasks[i].fault != WW_PACK_SOUND) {
            return ww_fail_chunk(passage->model, passage->parts.items[part].tensor,
                                 tasks[i].fault == WW_PACK_BAD_CRC ? "does not match its checksum"
                                                                   : "is malformed");
        }
    }
    for (size_t i = 0; i < window->summands.count; i++) {
        const ww_summand *summand = &passage->summands.items[window->summands.first + i];
        summand->sum->crc ^=
            ww_checksum_join(ww_checksum_fold(&tiles, summand->size), 0, summand->bytes_after);
    }
    return WW_OK;
}

#define ITEMS(passage, window, list)                                                               \
    ((window)->list.count > 0 ? (passage)->list.items + (window)->list.first : NULL)

static ww_status finish_on_host(const ww_passage *passage, const ww_window *window) {
    WW_TRACE("warpway window");
    ww_pack_task *tasks = ITEMS(passage, window, tasks);
    ww_tile_list tiles = {ITEMS(passage, window, tiles), window->tiles.count, 0};
    WW_TRY(ww_unpack_run(passage->context, false, tasks, window->tasks.count));
    ww_checksum_on_host(passage->context, tiles);
    WW_TRY(judge(passage, window, tasks, tiles.items));
    return ww_recast_run(passage->context, false, ITEMS(passage, window, recasts),
                         window->recasts.count);
}

static ww_status advance_on_host(ww_gate *gate) {
    flow *self = (flow *)gate;
    ww_window *windows = self->passage->windows.items;
    size_t count = self->passage->windows.count;
    for (size_t i = self->oldest; i < count && has_room(self, &windows[i]); i++) {
        if (windows[i].arrived < windows[i].stored || windows[i].claimed ||
            atomic_exchange(&windows[i].claimed, true)) {
            continue;
        }
        WW_TRY(finish_on_host(self->passage, &windows[i]));
        windows[i].done = true;
        for (size_t oldest = 0; (oldest = self->oldest) < count && windows[oldest].done;) {
            atomic_compare_exchange_strong(&self->oldest, &oldest, oldest + 1);
        }
    }
    return WW_OK;
}

static uint64_t task_bytes(const ww_window *window) {
    return window->tasks.count * sizeof(ww_pack_task);
}

static ww_status start_on_gpu(flow *self, const ww_window *window) {
    WW_TRACE("warpway window");
    const ww_passage *passage = self->passage;
    ww_gpu *gpu = passage->context->gpu;
    if (window->tasks.count > 0) {
        memcpy(self->notes->memory, passage->tasks.items + window->tasks.first, task_bytes(window));
        WW_TRY(ww_gpu_launch(gpu, WW_KERNEL_UNPACK, ww_gpu_queue_stream(gpu, WW_GPU_KERNELS),
                             (unsigned)window->tasks.count,
                             &(ww_pack_job){(ww_pack_task *)self->notes->view}));
    }
    if (window->tiles.count > 0) {
        memcpy(self->notes->memory + task_bytes(window), passage->tiles.items + window->tiles.first,
               window->tiles.count * sizeof(ww_crc_tile));
        WW_TRY(ww_checksum_start(
            gpu, (ww_crc_job){(ww_crc_tile *)(self->notes->view + task_bytes(window)),
                              (uint32_t)window->tiles.count}));
    }
    WW_TRY(ww_recast_start(gpu, ITEMS(passage, window, recasts), window->recasts.count));
    WW_TRY(ww_gpu_event_record(gpu, self->ended, WW_GPU_KERNELS));
    self->started = true;
    self->wait = (ww_wait){0};
    return WW_OK;
}

static ww_status step_on_gpu(flow *self) {
    const ww_passage *passage = self->passage;
    ww_window *window = &passage->windows.items[atomic_load(&self->oldest)];
    if (self->started) {
        bool ended = false;
        WW_TRY(ww_gpu_event_poll(&ended, &self->wait, passage->context->gpu, self->ended));
        if (!ended) {
            return WW_OK;
        }
        WW_TRY(judge(passage, window, (ww_pack_task *)self->notes->memory,
                     (ww_crc_tile *)(self->notes->memory + task_bytes(window))));
        self->started = false;
        self->oldest++;
        window++;
    }
    bool ready = self->oldest < passage->windows.count && window->arrived == window->stored;
    /* After a failed start, the notes may still be in use. */
    return ready && !atomic_exchange(&window->claimed, true) ? start_on_gpu(self, window) : WW_OK;
}

/* It never waits: neither for the GPU, nor for a worker that is here already. */
static ww_status advance_on_gpu(ww_gate *gate) {
    flow *self = (flow *)gate;
    if (pthread_mutex_trylock(&self->lock) != 0) {
        return WW_OK;
    }
    ww_status status = step_on_gpu(self);
    pthread_mutex_unlock(&self->lock);
    return status;
}

static ww_status take_ring(flow *self, uint64_t wanted) {
    const ww_passage *passage = self->passage;
    ww_scratch_kind kind = passage->on_gpu ? WW_SCRATCH_GPU : WW_SCRATCH_HOST;
    uint64_t least = ww_round_up(passage->most_room, WW_PART_ALIGNMENT);
    /* Where memory is short, a smaller one will do. */
    wanted -= ww_min(wanted, passage->shared_room);
    for (wanted = ww_min(wanted, passage->total_room);; wanted /= 2) {
        self->ring_size = ww_max(ww_round_up(wanted, WW_PART_ALIGNMENT), least);
        ww_status status = ww_scratch_take(&self->ring, passage->context, kind,
                                           self->ring_size + passage->shared_room);
        if (status != WW_ERR_NO_MEMORY) {
            return status;
        }
        if (self->ring_size == least) {
            return ww_fail(status,
                           "unpacking or transforming needs %s beside the tensors, which %s cannot "
                           "spare; lower WARPWAY_SCRATCH_SIZE",
                           ww_size_format(least + passage->shared_room).text,
                           passage->on_gpu ? passage->context->device : "the host");
        }
    }
}

static ww_status take_notes(flow *self) {
    const ww_passage *passage = self->passage;
    uint64_t size = 0;
    for (size_t i = 0; i < passage->windows.count; i++) {
        const ww_window *window = &passage->windows.items[i];
        size = ww_max(size, task_bytes(window) + (window->tiles.count * sizeof(ww_crc_tile)));
    }
    WW_TRY(ww_scratch_take(&self->notes, passage->context, WW_SCRATCH_PINNED, size));
    return ww_gpu_event_create(&self->ended);
}

static ww_status run(flow *self, ww_sheet_list *sheets, const ww_segment_list *straight,
                     const ww_io_options *io) {
    ww_passage *passage = self->passage;
    ww_context *context = passage->context;
    uint64_t size = context->settings.scratch_size;
    WW_TRY(passage->on_gpu ? ww_codec_check_gpu(context) : WW_OK);
    WW_TRY(ww_windows_plan(passage, sheets, size / (passage->on_gpu ? GPU_WINDOWS : HOST_WINDOWS),
                           size / GPU_WINDOWS));
    WW_TRY(take_ring(self, passage->on_gpu ? size : size / 2));
    double began = ww_now();
    double reported = io->report ? io->report->seconds : 0;
    WW_TRY(ww_windows_lay_out(passage, self->ring->memory, self->ring_size));
    WW_TRY(passage->on_gpu ? take_notes(self) : WW_OK);
    for (size_t i = 0; i < straight->count; i++) {
        WW_TRY(WW_APPEND(passage->segments, straight->items[i]));
    }
    WW_TRY(ww_order_run(context,
                        &(ww_order){.segments = passage->segments.items,
                                    .count = passage->segments.count,
                                    .options = io,
                                    .gate = passage->windows.count > 1 ? &self->gate : NULL}));
    while (self->oldest < passage->windows.count) {
        WW_TRY(self->gate.advance(&self->gate));
        WW_TRY(self->started ? ww_gpu_event_wait(context->gpu, self->ended) : WW_OK);
    }
    /* Reading the index and finishing the last windows count too. */
    if (io->report) {
        io->report->seconds = reported + ww_now() - began;
    }
    return WW_OK;
}

ww_status ww_windows_load(ww_passage *passage, ww_sheet_list *sheets,
                          const ww_segment_list *straight, const ww_io_options *io) {
    flow self = {.gate = {passage->on_gpu ? advance_on_gpu : advance_on_host, is_open},
                 .passage = passage,
                 .lock = PTHREAD_MUTEX_INITIALIZER};
    ww_status status = run(&self, sheets, straight, io);
    if (status != WW_OK && self.ended) {
        /* A GPU that is stuck outranks the failure: the caller must learn that work may yet land.
         */
        ww_error failure = *ww_error_last();
        status = ww_gpu_queue_wait(passage->context->gpu, WW_GPU_KERNELS);
        status = status == WW_OK ? ww_error_recall(&failure) : status;
    }
    if (self.ended) {
        ww_gpu_event_destroy(self.ended);
    }
    ww_scratch_return(passage->context, self.ring);
    ww_scratch_return(passage->context, self.notes);
    free(passage->parts.items);
    free(passage->windows.items);
    free(passage->segments.items);
    free(passage->task_ends.items);
    free(passage->tasks.items);
    free(passage->recasts.items);
    free(passage->summands.items);
    free(passage->tiles.items);
    return status;
}
