#include "platform/gpu.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "kernels/codec.h"
#include "platform/cuda_driver.h"
#include "platform/gpu_kv.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

extern const unsigned char ww_kernels_fatbin[];

static const struct {
    const char *name;
    unsigned threads;
} kernels[] = {
    [WW_KERNEL_SCATTER] = {"ww_scatter", WW_SCATTER_THREADS},
    [WW_KERNEL_COURIER] = {"ww_courier", WW_COURIER_THREADS},
    [WW_KERNEL_CRC32C] = {"ww_crc32c", WW_CRC_THREADS},
    [WW_KERNEL_PACK] = {"ww_pack", WW_PACK_STREAMS},
    [WW_KERNEL_UNPACK] = {"ww_unpack", WW_PACK_STREAMS},
    [WW_KERNEL_CAST] = {"ww_cast", WW_RECAST_THREADS},
    [WW_KERNEL_QUANTISE_HALVES] = {"ww_quantise_halves", WW_RECAST_THREADS},
    [WW_KERNEL_QUANTISE_FLOATS] = {"ww_quantise_floats", WW_RECAST_THREADS},
};

struct ww_gpu {
    ww_gpu_info info;
    CUdevice device;
    CUcontext context;
    void *queues[3];
    CUmodule module;
    CUfunction kernels[WW_COUNT(kernels)];
    ww_gpu_kv kv;
    double timeout;
    atomic_bool kept;
    atomic_bool stuck;
    atomic_int fault; /* the CUresult that made it stuck, or 0 for a timeout */
};

static _Thread_local unsigned times_entered;
static _Thread_local CUstreamCaptureMode callers_capture_mode;

/* Loaded up front: loading a module later could wait for a kernel that is waiting for us. Without
 * it the GPU still works, with a copy call for each piece. */
static void load_kernels(ww_gpu *gpu) {
    CUresult result = ww_cuda.cuModuleLoadData(&gpu->module, ww_kernels_fatbin);
    for (size_t i = 0; i < WW_COUNT(kernels) && result == CUDA_SUCCESS; i++) {
        result = ww_cuda.cuModuleGetFunction(&gpu->kernels[i], gpu->module, kernels[i].name);
    }
    if (result != CUDA_SUCCESS) {
        snprintf(gpu->info.kernel_fault, sizeof gpu->info.kernel_fault,
                 "Warpway's kernels do not load (%s); build with an nvcc that suits the driver",
                 ww_cuda_describe(result));
    }
}

static ww_status create_queues(ww_gpu *gpu) {
    for (size_t i = 0; i < WW_COUNT(gpu->queues); i++) {
        WW_TRY(ww_gpu_stream_create(&gpu->queues[i]));
    }
    return WW_OK;
}

ww_status ww_gpu_count(int *count) {
    WW_TRY(ww_cuda_load());
    return ww_cuda_check(ww_cuda.cuDeviceGetCount(count), "count the GPUs");
}

/* 0 where the driver is too old to know it. */
static int attribute(CUdevice device, CUdevice_attribute name) {
    int value = 0;
    ww_cuda.cuDeviceGetAttribute(&value, name, device);
    return value;
}

static void read_attributes(ww_gpu_info *info, CUdevice device) {
    info->sm = (10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
               attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    info->multiprocessors = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    info->shared_size = attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
    info->shareable_memory =
        attribute(device, CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED) &&
        attribute(device, CU_DEVICE_ATTRIBUTE_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED);
    info->multicast = attribute(device, CU_DEVICE_ATTRIBUTE_MULTICAST_SUPPORTED);
    info->peer_pages =
        attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED);
    info->dma_buf = attribute(device, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED);
    info->orders_rdma = attribute(device, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                        CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
    info->mps = attribute(device, CU_DEVICE_ATTRIBUTE_MPS_ENABLED);
}

ww_status ww_gpu_describe(ww_gpu_info *info, int ordinal) {
    int count = 0;
    WW_TRY(ww_gpu_count(&count));
    if (ordinal >= count) {
        return ww_fail(WW_ERR_UNAVAILABLE, "this process sees %d GPU%s", count,
                       count == 1 ? "" : "s");
    }
    *info = (ww_gpu_info){.ordinal = ordinal};
    CUdevice device = 0;
    WW_TRY(ww_cuda_check(ww_cuda.cuDeviceGet(&device, ordinal), "find the GPU"));
    WW_TRY(ww_cuda_check(ww_cuda.cuDeviceGetName(info->name, sizeof info->name, device),
                         "read the GPU's name"));
    WW_TRY(ww_cuda_check(
        ww_cuda.cuDeviceGetPCIBusId(info->pci_address, sizeof info->pci_address, device),
        "read the GPU's PCI address"));
    WW_TRY(ww_cuda_check(ww_cuda.cuDeviceGetUuid((CUuuid *)info->uuid, device),
                         "read the GPU's UUID"));
    WW_TRY(ww_cuda_check(ww_cuda.cuDeviceTotalMem(&info->memory, device), "read the GPU's size"));
    read_attributes(info, device);
    return ww_cuda_check(ww_cuda.cuDriverGetVersion(&info->cuda_version),
                         "read the driver's version");
}

static ww_status start(ww_gpu *gpu, int ordinal) {
    WW_TRY(ww_gpu_describe(&gpu->info, ordinal));
    WW_TRY(ww_cuda_check(ww_cuda.cuDeviceGet(&gpu->device, ordinal), "find the GPU"));
    WW_TRY(ww_cuda_check(ww_cuda.cuDevicePrimaryCtxRetain(&gpu->context, gpu->device),
                         "create a CUDA context"));
    WW_TRY(ww_gpu_enter(gpu));
    ww_status status = create_queues(gpu);
    load_kernels(gpu);
    ww_gpu_leave(gpu);
    return status;
}

ww_status ww_gpu_open(ww_gpu **gpu, int ordinal, double timeout) {
    ww_gpu *opened = calloc(1, sizeof *opened);
    if (!opened) {
        return ww_fail_memory();
    }
    opened->timeout = timeout;
    ww_status status = start(opened, ordinal);
    if (status != WW_OK) {
        ww_gpu_close(opened);
        return status;
    }
    *gpu = opened;
    return WW_OK;
}

void ww_gpu_close(ww_gpu *gpu) {
    if (gpu && gpu->context && !gpu->stuck) {
        if (ww_gpu_enter(gpu) == WW_OK) {
            for (size_t i = 0; i < WW_COUNT(gpu->queues) && gpu->queues[i]; i++) {
                ww_gpu_stream_destroy(gpu->queues[i]);
            }
            CUmodule modules[] = {gpu->module, gpu->kv.modules[0], gpu->kv.modules[1]};
            for (size_t i = 0; i < WW_COUNT(modules); i++) {
                if (modules[i]) {
                    ww_cuda.cuModuleUnload(modules[i]);
                }
            }
            ww_gpu_leave(gpu);
        }
        if (!gpu->kept) {
            ww_cuda.cuDevicePrimaryCtxRelease(gpu->device);
        }
    }
    free(gpu);
}

void ww_gpu_keep(ww_gpu *gpu) {
    gpu->kept = true;
}

const ww_gpu_info *ww_gpu_about(const ww_gpu *gpu) {
    return &gpu->info;
}

ww_gpu_kv *ww_gpu_kv_of(ww_gpu *gpu) {
    return &gpu->kv;
}

bool ww_gpu_stuck(const ww_gpu *gpu) {
    return gpu && gpu->stuck;
}

ww_status ww_gpu_fail_stuck(const ww_gpu *gpu) {
    if (gpu->fault) {
        return ww_fail_native(WW_ERR_GPU, gpu->fault,
                              "cuda:%d is stuck: it failed with copies under way (%s, CUDA error "
                              "%d), so this context cannot be used again",
                              gpu->info.ordinal, ww_cuda_describe((CUresult)gpu->fault),
                              gpu->fault);
    }
    return ww_fail(WW_ERR_TIMEOUT,
                   "cuda:%d is stuck: a copy did not finish in %g s (WARPWAY_TIMEOUT_MS), so this "
                   "context cannot be used again; is a kernel holding the whole GPU?",
                   gpu->info.ordinal, gpu->timeout);
}

ww_status ww_gpu_give_up(ww_gpu *gpu, int fault) {
    gpu->fault = fault;
    gpu->stuck = true;
    return ww_gpu_fail_stuck(gpu);
}

ww_status ww_gpu_enter(ww_gpu *gpu) {
    if (!gpu) {
        return WW_OK;
    }
    if (gpu->stuck) {
        return ww_gpu_fail_stuck(gpu);
    }
    WW_TRY(ww_cuda_check(ww_cuda.cuCtxPushCurrent(gpu->context), "use the CUDA context"));
    /* Otherwise our calls would fail while another thread captures a graph, and spoil its capture.
     */
    if (times_entered++ == 0) {
        callers_capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        ww_cuda.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    }
    return WW_OK;
}

void ww_gpu_leave(ww_gpu *gpu) {
    CUcontext previous = NULL;
    if (gpu && --times_entered == 0) {
        ww_cuda.cuThreadExchangeStreamCaptureMode(&callers_capture_mode);
    }
    if (gpu) {
        ww_cuda.cuCtxPopCurrent(&previous);
    }
}

ww_status ww_gpu_alloc(void **memory, uint64_t size) {
    CUdeviceptr pointer = 0;
    WW_TRY(ww_cuda_check(ww_cuda.cuMemAlloc(&pointer, size), "allocate GPU memory"));
    *memory = (void *)pointer;
    return WW_OK;
}

void ww_gpu_free(ww_gpu *gpu, void *memory) {
    if (!gpu->stuck) {
        ww_cuda.cuMemFree((CUdeviceptr)memory);
    }
}

ww_status ww_gpu_available(uint64_t *size) {
    size_t available = 0;
    size_t total = 0;
    WW_TRY(ww_cuda_check(ww_cuda.cuMemGetInfo(&available, &total), "read free GPU memory"));
    *size = available;
    return WW_OK;
}

ww_status ww_gpu_locate(ww_gpu_allocation *allocation, ww_gpu *gpu, const void *pointer) {
    unsigned type = 0;
    unsigned managed = 0;
    int ordinal = 0;
    CUdeviceptr start_address = 0;
    size_t size = 0;
    CUpointer_attribute attributes[] = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    void *values[] = {&type, &managed, &ordinal, &start_address, &size};
    WW_TRY(ww_cuda_check(ww_cuda.cuPointerGetAttributes(WW_COUNT(attributes), attributes, values,
                                                        (CUdeviceptr)pointer),
                         "look up a pointer"));
    bool on_gpu = type == CU_MEMORYTYPE_DEVICE || managed;
    if (on_gpu && !managed && ordinal != gpu->info.ordinal) {
        return ww_fail(WW_ERR_INVALID, "%p is memory of cuda:%d, but the context is on cuda:%d",
                       pointer, ordinal, gpu->info.ordinal);
    }
    *allocation = (ww_gpu_allocation){start_address, on_gpu ? size : 0, type == CU_MEMORYTYPE_HOST};
    return WW_OK;
}

ww_status ww_gpu_pin(char **view, ww_gpu *gpu, void *host, uint64_t size, bool read_only) {
    unsigned flags = CU_MEMHOSTREGISTER_DEVICEMAP | (read_only ? CU_MEMHOSTREGISTER_READ_ONLY : 0);
    WW_TRY(ww_cuda_check(ww_cuda.cuMemHostRegister(host, size, flags), "pin host memory"));
    CUdeviceptr pointer = 0;
    ww_status status = ww_cuda_check(ww_cuda.cuMemHostGetDevicePointer(&pointer, host, 0),
                                     "map host memory for the GPU");
    if (status != WW_OK) {
        ww_gpu_unpin(gpu, host);
    }
    *view = (char *)pointer;
    return status;
}

void ww_gpu_unpin(ww_gpu *gpu, void *host) {
    if (!gpu->stuck) {
        ww_cuda.cuMemHostUnregister(host);
    }
}

ww_status ww_gpu_copy(ww_gpu *gpu, ww_gpu_queue queue, void *destination, const void *source,
                      uint64_t size) {
    return ww_cuda_check(ww_cuda.cuMemcpyAsync((CUdeviceptr)destination, (CUdeviceptr)source, size,
                                               gpu->queues[queue]),
                         "start a GPU copy");
}

ww_status ww_gpu_launch(ww_gpu *gpu, ww_gpu_kernel kernel, void *stream, unsigned blocks,
                        void *job) {
    return ww_cuda_check(ww_cuda.cuLaunchKernel(gpu->kernels[kernel], blocks, 1, 1,
                                                kernels[kernel].threads, 1, 1, 0, stream, &job,
                                                NULL),
                         "launch a kernel");
}

void *ww_gpu_queue_stream(const ww_gpu *gpu, ww_gpu_queue queue) {
    return gpu->queues[queue];
}

ww_status ww_gpu_stream_create(void **stream) {
    return ww_cuda_check(ww_cuda.cuStreamCreate((CUstream *)stream, CU_STREAM_NON_BLOCKING),
                         "create a stream");
}

void ww_gpu_stream_destroy(void *stream) {
    ww_cuda.cuStreamDestroy(stream);
}

ww_status ww_gpu_stream_follow(void *follower, void *leader) {
    ww_gpu_event *event = NULL;
    WW_TRY(ww_gpu_event_create(&event));
    CUresult result = ww_cuda.cuEventRecord((CUevent)event, leader);
    if (result == CUDA_SUCCESS) {
        result = ww_cuda.cuStreamWaitEvent(follower, (CUevent)event, 0);
    }
    ww_gpu_event_destroy(event);
    return ww_cuda_check(result, "order two streams");
}

ww_status ww_gpu_stream_check_live(void *stream) {
    CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
    WW_TRY(ww_cuda_check(ww_cuda.cuStreamIsCapturing(stream, &capture), "use the stream"));
    return capture == CU_STREAM_CAPTURE_STATUS_NONE
               ? WW_OK
               : ww_fail(WW_ERR_INVALID, "the stream is being captured, and a CUDA graph cannot "
                                         "hold a get or put; make it outside the capture");
}

ww_status ww_gpu_stream_check_fault(void *stream) {
    CUresult result = ww_cuda.cuStreamQuery(stream);
    return result == CUDA_ERROR_NOT_READY ? WW_OK : ww_cuda_check(result, "wait for the stream");
}

bool ww_gpu_stream_is_per_thread(const void *stream) {
    return stream == CU_STREAM_PER_THREAD;
}

ww_status ww_gpu_event_create(ww_gpu_event **event) {
    CUevent created = NULL;
    WW_TRY(
        ww_cuda_check(ww_cuda.cuEventCreate(&created, CU_EVENT_DISABLE_TIMING), "create an event"));
    *event = (ww_gpu_event *)created;
    return WW_OK;
}

void ww_gpu_event_destroy(ww_gpu_event *event) {
    if (event) {
        ww_cuda.cuEventDestroy((CUevent)event);
    }
}

ww_status ww_gpu_event_record(ww_gpu *gpu, ww_gpu_event *event, ww_gpu_queue queue) {
    CUresult result = ww_cuda.cuEventRecord((CUevent)event, gpu->queues[queue]);
    return result == CUDA_SUCCESS ? WW_OK : ww_gpu_give_up(gpu, (int)result);
}

ww_status ww_gpu_event_record_on(ww_gpu_event *event, void *stream) {
    return ww_cuda_check(ww_cuda.cuEventRecord((CUevent)event, stream), "record an event");
}

ww_status ww_gpu_stream_await(void *stream, ww_gpu_event *event) {
    return ww_cuda_check(ww_cuda.cuStreamWaitEvent(stream, (CUevent)event, 0), "order two streams");
}

/* The driver's own waits have no deadline, so this polls. */
ww_status ww_gpu_mark_wait(ww_gpu *gpu, ww_gpu_event *mark, ww_status (*keep_waiting)(void *),
                           void *argument) {
    ww_wait wait = {0};
    CUresult result = CUDA_SUCCESS;
    while (mark && (result = ww_cuda.cuEventQuery((CUevent)mark)) == CUDA_ERROR_NOT_READY) {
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
        ww_pause(waited);
    }
    return ww_cuda_check(result, "finish work on the GPU");
}

ww_status ww_gpu_event_poll(bool *done, ww_wait *wait, ww_gpu *gpu, ww_gpu_event *event) {
    CUresult result = ww_cuda.cuEventQuery((CUevent)event);
    *done = result == CUDA_SUCCESS;
    if (result == CUDA_ERROR_NOT_READY) {
        return ww_waited(wait) > gpu->timeout ? ww_gpu_give_up(gpu, 0) : WW_OK;
    }
    return *done ? WW_OK : ww_gpu_give_up(gpu, (int)result);
}

ww_status ww_gpu_event_wait(ww_gpu *gpu, ww_gpu_event *event) {
    if (gpu->stuck) {
        return ww_gpu_fail_stuck(gpu);
    }
    return ww_gpu_mark_wait(gpu, event, NULL, NULL) == WW_OK
               ? WW_OK
               : ww_gpu_give_up(gpu, ww_error_native());
}

ww_status ww_gpu_queue_wait(ww_gpu *gpu, ww_gpu_queue queue) {
    ww_gpu_event *mark = NULL;
    if (ww_gpu_mark(&mark, gpu->queues[queue]) != WW_OK) {
        return ww_gpu_give_up(gpu, ww_error_native());
    }
    ww_status status = ww_gpu_event_wait(gpu, mark);
    ww_gpu_event_destroy(mark);
    return status;
}

/* An event, since other threads may keep the stream itself busy for ever. */
ww_status ww_gpu_mark(ww_gpu_event **mark, void *stream) {
    *mark = NULL;
    /* A query would spoil the capture. */
    WW_TRY(ww_gpu_stream_check_live(stream));
    CUresult result = ww_cuda.cuStreamQuery(stream);
    if (result == CUDA_ERROR_NOT_READY) {
        WW_TRY(ww_gpu_event_create(mark));
        result = ww_cuda.cuEventRecord((CUevent)*mark, stream);
    }
    if (result != CUDA_SUCCESS) {
        ww_gpu_event_destroy(*mark);
        *mark = NULL;
    }
    return ww_cuda_check(result, "wait for the stream");
}

ww_status ww_gpu_stream_wait(ww_gpu *gpu, void *stream, ww_status (*keep_waiting)(void *),
                             void *argument) {
    ww_gpu_event *mark = NULL;
    WW_TRY(ww_gpu_mark(&mark, stream));
    ww_status status = ww_gpu_mark_wait(gpu, mark, keep_waiting, argument);
    ww_gpu_event_destroy(mark);
    return status;
}
