/* Giving a GPU work, and waiting for it. */
#include "platform/gpu_state.h"

#include "base/clock.h"
#include "base/numbers.h"

#include <sched.h>

/* For when it can no longer be known whether queued copies have ended. */
static ww_status give_up(ww_gpu *gpu, int fault) {
    gpu->fault = fault;
    gpu->stuck = true;
    return ww_gpu_fail_stuck(gpu);
}

ww_status ww_gpu_copy(ww_gpu *gpu, ww_gpu_queue queue, void *destination, const void *source,
                      uint64_t size) {
    return ww_cuda_check(ww_cuda.cuMemcpyAsync((CUdeviceptr)destination, (CUdeviceptr)source, size,
                                               gpu->queues[queue]),
                         "start a GPU copy");
}

ww_status ww_gpu_scatter(ww_gpu *gpu, const char *buffer_view, const void *entries_view,
                         unsigned count) {
    void *arguments[] = {(void *)&buffer_view, (void *)&entries_view};
    return ww_cuda_check(ww_cuda.cuLaunchKernel(gpu->scatter, count, 1, 1, WW_SCATTER_THREADS, 1, 1,
                                                0, gpu->queues[WW_GPU_KERNELS], arguments, NULL),
                         "launch the scatter kernel");
}

ww_status ww_gpu_event_create(ww_gpu_event **event) {
    CUevent created = NULL;
    WW_TRY(
        ww_cuda_check(ww_cuda.cuEventCreate(&created, CU_EVENT_DISABLE_TIMING), "create an event"));
    *event = (ww_gpu_event *)created;
    return WW_OK;
}

void ww_gpu_event_destroy(ww_gpu_event *event) {
    ww_cuda.cuEventDestroy((CUevent)event);
}

ww_status ww_gpu_event_record(ww_gpu *gpu, ww_gpu_event *event, ww_gpu_queue queue) {
    CUresult result = ww_cuda.cuEventRecord((CUevent)event, gpu->queues[queue]);
    return result == CUDA_SUCCESS ? WW_OK : give_up(gpu, (int)result);
}

/* The driver's own waits have no deadline, so this polls: at first without sleeping, for small
 * gets, then in naps, so that waiting workers use up no CPU allowance. */
static ww_status poll_event(ww_gpu *gpu, CUevent event, ww_status (*keep_waiting)(void *),
                            void *argument) {
    const double eager = 60e-6;
    ww_wait wait = {0};
    CUresult result = CUDA_SUCCESS;
    while ((result = ww_cuda.cuEventQuery(event)) == CUDA_ERROR_NOT_READY) {
        double waited = ww_waited(&wait);
        if (waited > gpu->timeout) {
            return ww_fail(WW_ERR_TIMEOUT,
                           "earlier work on the stream did not finish in %g s "
                           "(WARPWAY_TIMEOUT_MS); nothing was written",
                           gpu->timeout);
        }
        if (keep_waiting) {
            WW_TRY(keep_waiting(argument));
        }
        if (waited < eager) {
            sched_yield();
        } else {
            nanosleep(&(struct timespec){.tv_nsec = 50000}, NULL);
        }
    }
    return ww_cuda_check(result, "finish work on the GPU");
}

ww_status ww_gpu_event_wait(ww_gpu *gpu, ww_gpu_event *event) {
    if (gpu->stuck) {
        return ww_gpu_fail_stuck(gpu);
    }
    return poll_event(gpu, (CUevent)event, NULL, NULL) == WW_OK ? WW_OK
                                                                : give_up(gpu, ww_error_native());
}

ww_status ww_gpu_stream_wait(ww_gpu *gpu, void *stream, ww_status (*keep_waiting)(void *),
                             void *argument) {
    CUresult result = ww_cuda.cuStreamQuery(stream);
    if (result != CUDA_ERROR_NOT_READY) {
        return ww_cuda_check(result, "wait for the stream");
    }
    /* An event, since other threads may keep the stream itself busy for ever. */
    ww_gpu_event *event = NULL;
    WW_TRY(ww_gpu_event_create(&event));
    ww_status status =
        ww_cuda_check(ww_cuda.cuEventRecord((CUevent)event, stream), "wait for the stream");
    if (status == WW_OK) {
        status = poll_event(gpu, (CUevent)event, keep_waiting, argument);
    }
    ww_gpu_event_destroy(event);
    return status;
}

static ww_gpu_event **event_of(ww_outbox *outbox, uint64_t ticket) {
    return &outbox->sent[ticket % WW_COUNT(outbox->sent)];
}

static ww_status copy_batch(ww_gpu *gpu, ww_outbox *batch) {
#if CUDA_VERSION >= 13000
    if (batch->count > 1 && ww_cuda.cuMemcpyBatchAsync) {
        /* The flag asks for the copy engine, which needs no free multiprocessor. */
        CUmemcpyAttributes attributes = {.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                                         .flags = CU_MEMCPY_FLAG_PREFER_OVERLAP_WITH_COMPUTE};
        size_t first = 0;
        return ww_cuda_check(ww_cuda.cuMemcpyBatchAsync(batch->destinations, batch->sources,
                                                        batch->sizes, batch->count, &attributes,
                                                        &first, 1, gpu->queues[WW_GPU_COPIES]),
                             "start GPU copies");
    }
#endif
    for (size_t i = 0; i < batch->count; i++) {
        WW_TRY(ww_gpu_copy(gpu, WW_GPU_COPIES, (void *)batch->destinations[i],
                           (const void *)batch->sources[i], batch->sizes[i]));
    }
    return WW_OK;
}

/* A batch may hold other callers' copies, so its failure is the whole GPU's. */
static ww_status flush(ww_gpu *gpu) {
    ww_outbox *outbox = &gpu->outbox;
    ww_gpu_event **sent = event_of(outbox, outbox->ticket);
    ww_status status = *sent ? WW_OK : ww_gpu_event_create(sent);
    if (status == WW_OK) {
        status = copy_batch(gpu, outbox);
    }
    outbox->count = 0;
    outbox->ticket++;
    return status == WW_OK ? ww_gpu_event_record(gpu, *sent, WW_GPU_COPIES)
                           : give_up(gpu, ww_error_native());
}

/* Whether two batches are still queued, so that holding a copy back cannot idle the link. */
static bool backed_up(ww_outbox *outbox) {
    return outbox->ticket > 2 &&
           ww_cuda.cuEventQuery((CUevent)*event_of(outbox, outbox->ticket - 2)) ==
               CUDA_ERROR_NOT_READY;
}

ww_status ww_gpu_post(uint64_t *ticket, ww_gpu *gpu, void *destination, const void *source,
                      uint64_t size) {
    ww_outbox *outbox = &gpu->outbox;
    pthread_mutex_lock(&outbox->lock);
    ww_status status = gpu->stuck ? ww_gpu_fail_stuck(gpu) : WW_OK;
    if (status == WW_OK) {
        *ticket = outbox->ticket;
        outbox->destinations[outbox->count] = (CUdeviceptr)destination;
        outbox->sources[outbox->count] = (CUdeviceptr)source;
        outbox->sizes[outbox->count++] = size;
        status = outbox->count < WW_LARGEST_BATCH && backed_up(outbox) ? WW_OK : flush(gpu);
    }
    pthread_mutex_unlock(&outbox->lock);
    return status;
}

ww_status ww_gpu_ticket_wait(ww_gpu *gpu, uint64_t ticket) {
    ww_outbox *outbox = &gpu->outbox;
    pthread_mutex_lock(&outbox->lock);
    ww_status status = ticket == outbox->ticket && !gpu->stuck ? flush(gpu) : WW_OK;
    ww_gpu_event *sent = *event_of(outbox, ticket);
    pthread_mutex_unlock(&outbox->lock);
    return status == WW_OK ? ww_gpu_event_wait(gpu, sent) : status;
}
