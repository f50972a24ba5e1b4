/* Hands the codecs' work to the context's threads, or to kernels. */
#include "codec/codec.h"

#include "base/trace.h"

#include <stdlib.h>
#include <string.h>
#include <warpway/transform.h>

#define TASKS_PER_STEP 8
#define ELEMENTS_PER_STEP (256 * WW_KIB)
#define ELEMENTS_PER_GPU_RECAST (1024 * WW_MIB)

typedef struct task_list {
    ww_pack_task *tasks;
    size_t count;
    void (*on_host)(ww_pack_task *task);
} task_list;

typedef WW_ARRAY(ww_recast) recast_list;

ww_status ww_codec_check_gpu(const ww_context *context) {
    const char *fault = ww_gpu_about(context->gpu)->kernel_fault;
    return *fault ? ww_fail(WW_ERR_UNAVAILABLE, "cannot pack, unpack or transform on %s: %s",
                            context->device, fault)
                  : WW_OK;
}

static void run_step(void *argument, size_t step) {
    const task_list *list = argument;
    for (size_t i = step * TASKS_PER_STEP; i < ww_min((step + 1) * TASKS_PER_STEP, list->count);
         i++) {
        list->on_host(&list->tasks[i]);
    }
}

static ww_status launch_tasks(ww_context *context, const ww_slot *slot, ww_gpu_kernel kernel,
                              task_list list) {
    ww_gpu *gpu = context->gpu;
    uint64_t room = context->settings.chunk_size / sizeof *list.tasks;
    ww_pack_job job = {(ww_pack_task *)slot->view};
    for (size_t first = 0; first < list.count; first += room) {
        unsigned count = (unsigned)ww_min(room, list.count - first);
        memcpy(slot->host, list.tasks + first, count * sizeof *list.tasks);
        WW_TRY(ww_gpu_launch(gpu, kernel, ww_gpu_queue_stream(gpu, WW_GPU_KERNELS), count, &job));
        WW_TRY(ww_gpu_queue_wait(gpu, WW_GPU_KERNELS));
        memcpy(list.tasks + first, slot->host, count * sizeof *list.tasks);
    }
    return WW_OK;
}

static ww_status run_tasks(ww_context *context, bool on_gpu, ww_gpu_kernel kernel, task_list list) {
    for (size_t i = 0; i < list.count; i++) {
        list.tasks[i].fault = WW_PACK_SOUND;
    }
    if (!on_gpu || list.count == 0) {
        ww_workers_for_each(&context->crew.workers, ww_divide_up(list.count, TASKS_PER_STEP),
                            run_step, &list);
        return WW_OK;
    }
    WW_TRY(ww_codec_check_gpu(context));
    WW_TRY(ww_context_enter(context));
    ww_slot *slot = NULL;
    ww_status status = ww_staging_take(&slot, &context->crew.staging, 0);
    if (status == WW_OK) {
        status = launch_tasks(context, slot, kernel, list);
        ww_staging_return(&context->crew.staging, slot);
    }
    ww_context_leave(context);
    return status;
}

ww_status ww_pack_run(ww_context *context, bool on_gpu, ww_pack_task *tasks, size_t count) {
    WW_TRACE("warpway pack");
    return run_tasks(context, on_gpu, WW_KERNEL_PACK, (task_list){tasks, count, ww_pack_on_host});
}

ww_status ww_unpack_run(ww_context *context, bool on_gpu, ww_pack_task *tasks, size_t count) {
    WW_TRACE("warpway unpack");
    return run_tasks(context, on_gpu, WW_KERNEL_UNPACK,
                     (task_list){tasks, count, ww_unpack_on_host});
}

/* Into pieces of at most `most` elements, which is a multiple of a scale block's. */
static ww_status divide_one(recast_list *pieces, const ww_recast *whole, uint64_t most) {
    if (whole->columns == 0) {
        return WW_OK;
    }
    uint64_t band = whole->to == WW_ELEMENT_FP8_BLOCKS ? WW_SCALE_BLOCK : 1;
    uint64_t columns = ww_min(whole->columns, most / band);
    uint64_t rows = ww_round_down(most / columns, band);
    for (uint64_t row = 0; row < whole->rows; row += rows) {
        for (uint64_t column = 0; column < whole->columns; column += columns) {
            WW_TRY(WW_APPEND(*pieces,
                             ww_recast_part(*whole, row, ww_min(rows, whole->rows - row), column,
                                            ww_min(columns, whole->columns - column))));
        }
    }
    return WW_OK;
}

static ww_status divide(recast_list *pieces, const ww_recast *recasts, size_t count,
                        uint64_t most) {
    for (size_t i = 0; i < count; i++) {
        WW_TRY(divide_one(pieces, &recasts[i], most));
    }
    return WW_OK;
}

static void recast_step(void *pieces, size_t step) {
    ww_recast_on_host((const ww_recast *)pieces + step);
}

static ww_status launch_recasts(ww_gpu *gpu, ww_gpu_kernel kernel, const recast_list *pieces) {
    ww_recast_job job = {0};
    for (size_t i = 0; i < pieces->count; i++) {
        if (ww_recast_kernel(&pieces->items[i]) == kernel) {
            ww_recast_job_add(&job, &pieces->items[i]);
        }
        if (job.count == WW_RECASTS_PER_JOB || (job.count > 0 && i + 1 == pieces->count)) {
            WW_TRY(ww_gpu_launch(gpu, kernel, ww_gpu_queue_stream(gpu, WW_GPU_KERNELS),
                                 job.ends[job.count - 1], &job));
            job.count = 0;
        }
    }
    return WW_OK;
}

ww_status ww_recast_start(ww_gpu *gpu, const ww_recast *recasts, size_t count) {
    recast_list pieces = {0};
    ww_status status = divide(&pieces, recasts, count, ELEMENTS_PER_GPU_RECAST);
    for (ww_gpu_kernel kernel = WW_KERNEL_CAST;
         kernel <= WW_KERNEL_QUANTISE_FLOATS && status == WW_OK; kernel++) {
        status = launch_recasts(gpu, kernel, &pieces);
    }
    free(pieces.items);
    return status;
}

static ww_status recast_on_gpu(ww_context *context, const ww_recast *recasts, size_t count) {
    WW_TRY(ww_codec_check_gpu(context));
    WW_TRY(ww_context_enter(context));
    ww_status status = ww_recast_start(context->gpu, recasts, count);
    /* After a failure too, since earlier launches are under way. */
    ww_status ended = ww_gpu_queue_wait(context->gpu, WW_GPU_KERNELS);
    ww_context_leave(context);
    return ended == WW_OK ? status : ended;
}

ww_status ww_recast_run(ww_context *context, bool on_gpu, const ww_recast *recasts, size_t count) {
    WW_TRACE("warpway recast");
    if (on_gpu && count > 0) {
        return recast_on_gpu(context, recasts, count);
    }
    recast_list pieces = {0};
    ww_status status = divide(&pieces, recasts, count, ELEMENTS_PER_STEP);
    if (status == WW_OK) {
        ww_workers_for_each(&context->crew.workers, pieces.count, recast_step, pieces.items);
    }
    free(pieces.items);
    return status;
}
