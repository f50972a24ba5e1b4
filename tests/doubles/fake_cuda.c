/* A libcuda for machines without a GPU, strict where the real one forgives. The CPU faults on its
 * device pointers, and queued work runs only when it is waited for, so a source that is reused or
 * unpinned too early gives wrong bytes or an abort. */
#include "fake_cuda.h"

#include "kernels/scatter.h"

#include <cuda.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/queue.h>
#include <sys/uio.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-non-const-parameter)

#define INSIST(condition)                                                                          \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "fake libcuda: %s: expected %s\n", __func__, #condition);              \
            abort();                                                                               \
        }                                                                                          \
    } while (0)

typedef struct region {
    uintptr_t start;
    size_t size;
    char *alias; /* of device memory; NULL for pinned host memory */
    LIST_ENTRY(region) link;
} region;

typedef struct operation {
    uintptr_t destination;
    uintptr_t source;
    size_t size; /* of a copy, or the number of entries */
    const ww_scatter_entry *entries;
    STAILQ_ENTRY(operation) link;
} operation;

struct CUstream_st {
    STAILQ_HEAD(, operation) pending;
    uint64_t queued;
    uint64_t finished;
};

struct CUevent_st {
    CUstream stream;
    uint64_t position;
};

fake_controls fake_cuda = {.free_bytes = UINT64_C(16) << 30};

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static LIST_HEAD(, region) regions;
static _Thread_local int contexts_pushed;
static _Thread_local CUstreamCaptureMode capture_mode;

static void enter(void) {
    INSIST(contexts_pushed > 0 && capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED);
    pthread_mutex_lock(&lock);
}

static CUresult leave(CUresult result) {
    pthread_mutex_unlock(&lock);
    return result;
}

static region *find(uintptr_t pointer, size_t size) {
    region *found = NULL;
    LIST_FOREACH(found, &regions, link) {
        if (pointer - found->start < found->size) {
            INSIST(pointer + size <= found->start + found->size);
            break;
        }
    }
    return found;
}

char *fake_cuda_reach(uintptr_t pointer) {
    pthread_mutex_lock(&lock);
    const region *found = find(pointer, 0);
    char *reachable =
        found && found->alias ? found->alias + (pointer - found->start) : (char *)pointer;
    pthread_mutex_unlock(&lock);
    return reachable;
}

/* Through the kernel, because DMA from a pinned mapping of a file that has shrunk raises nothing.
 */
static void move(uintptr_t destination, uintptr_t source, size_t size) {
    process_vm_readv(getpid(), &(struct iovec){fake_cuda_reach(destination), size}, 1,
                     &(struct iovec){fake_cuda_reach(source), size}, 1, 0);
}

static void finish_one(CUstream stream) {
    operation *next = STAILQ_FIRST(&stream->pending);
    INSIST(next);
    STAILQ_REMOVE_HEAD(&stream->pending, link);
    if (!next->entries) {
        INSIST(find(next->destination, next->size) && find(next->source, next->size));
        move(next->destination, next->source, next->size);
    }
    for (size_t i = 0; next->entries && i < next->size; i++) {
        INSIST(find((uintptr_t)&next->entries[i], sizeof(ww_scatter_entry)));
        ww_scatter_entry entry = next->entries[i];
        INSIST(find(entry.destination, entry.size));
        INSIST(find(next->source + entry.source_offset, entry.size));
        move(entry.destination, next->source + entry.source_offset, entry.size);
    }
    stream->finished++;
    free(next);
}

static CUresult enqueue(CUstream stream, operation work) {
    operation *copy = malloc(sizeof *copy);
    INSIST(copy);
    *copy = work;
    STAILQ_INSERT_TAIL(&stream->pending, copy, link);
    stream->queued++;
    return CUDA_SUCCESS;
}

static CUresult add_region(region described) {
    region *added = malloc(sizeof *added);
    INSIST(added);
    *added = described;
    LIST_INSERT_HEAD(&regions, added, link);
    fake_cuda.live++;
    return CUDA_SUCCESS;
}

static CUresult remove_region(uintptr_t start) {
    enter();
    region *found = find(start, 0);
    INSIST(found && found->start == start);
    if (found->alias) {
        munmap(found->alias, found->size);
        munmap((void *)start, found->size);
        fake_cuda.free_bytes += found->size;
    }
    LIST_REMOVE(found, link);
    free(found);
    fake_cuda.live--;
    return leave(CUDA_SUCCESS);
}

CUresult cuInit(unsigned Flags) {
    return CUDA_SUCCESS;
}
CUresult cuGetErrorString(CUresult error, const char **pStr) {
    *pStr = "a fake error";
    return CUDA_SUCCESS;
}
CUresult cuDeviceGetCount(int *count) {
    *count = 1;
    return CUDA_SUCCESS;
}
CUresult cuDeviceGet(CUdevice *device, int ordinal) {
    *device = ordinal;
    return CUDA_SUCCESS;
}
CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
    snprintf(name, (size_t)len, "Fake GPU");
    return CUDA_SUCCESS;
}
CUresult cuDeviceGetPCIBusId(char *pciBusId, int len, CUdevice dev) {
    snprintf(pciBusId, (size_t)len, "FFFF:FF:00.0");
    return CUDA_SUCCESS;
}
CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice dev) {
    memcpy(uuid, FAKE_GPU_UUID, sizeof *uuid);
    return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
    *pctx = (CUcontext)&fake_cuda;
    return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
    return CUDA_SUCCESS;
}
CUresult cuCtxPushCurrent(CUcontext ctx) {
    contexts_pushed++;
    return CUDA_SUCCESS;
}
CUresult cuCtxPopCurrent(CUcontext *pctx) {
    INSIST(--contexts_pushed > 0 || capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL);
    return CUDA_SUCCESS;
}
CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    CUstreamCaptureMode previous = capture_mode;
    capture_mode = *mode;
    *mode = previous;
    return CUDA_SUCCESS;
}
CUresult cuModuleLoadData(CUmodule *module, const void *image) {
    return fake_cuda.no_kernels ? CUDA_ERROR_NO_BINARY_FOR_GPU : CUDA_SUCCESS;
}
CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
    return CUDA_SUCCESS;
}
CUresult cuModuleUnload(CUmodule hmod) {
    return CUDA_SUCCESS;
}
CUresult cuMemGetInfo(size_t *free, size_t *total) {
    *free = *total = fake_cuda.free_bytes;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
    enter();
    if (bytesize > fake_cuda.free_bytes) {
        return leave(CUDA_ERROR_OUT_OF_MEMORY);
    }
    fake_cuda.free_bytes -= bytesize;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    *dptr = (CUdeviceptr)mmap(NULL, bytesize, PROT_NONE, flags, -1, 0);
    char *alias = mmap(NULL, bytesize, PROT_READ | PROT_WRITE, flags, -1, 0);
    return leave(add_region((region){.start = *dptr, .size = bytesize, .alias = alias}));
}

CUresult cuMemFree(CUdeviceptr dptr) {
    return remove_region(dptr);
}

CUresult cuMemHostRegister(void *p, size_t bytesize, unsigned Flags) {
    enter();
    return leave(find((uintptr_t)p, 0)
                     ? CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED
                     : add_region((region){.start = (uintptr_t)p, .size = bytesize}));
}

CUresult cuMemHostUnregister(void *p) {
    return remove_region((uintptr_t)p);
}
CUresult cuMemHostGetDevicePointer(CUdeviceptr *pdptr, void *p, unsigned Flags) {
    *pdptr = (CUdeviceptr)p;
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned numAttributes, CUpointer_attribute *attributes,
                                void **data, CUdeviceptr ptr) {
    enter();
    const region *found = find(ptr, 0);
    for (unsigned i = 0; found && i < numAttributes; i++) {
        if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE) {
            *(unsigned *)data[i] = found->alias ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
        } else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR) {
            *(CUdeviceptr *)data[i] = found->start;
        } else if (attributes[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE) {
            *(size_t *)data[i] = found->size;
        }
    }
    return leave(CUDA_SUCCESS);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags) {
    *phStream = calloc(1, sizeof **phStream);
    INSIST(*phStream);
    STAILQ_INIT(&(*phStream)->pending);
    fake_cuda.live++;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
    INSIST(STAILQ_EMPTY(&hStream->pending));
    free(hStream);
    fake_cuda.live--;
    return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream) {
    return fake_cuda.user_busy ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
}

CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream) {
    enter();
    if (find(dst, ByteCount) && find(src, ByteCount)) {
        return leave(
            enqueue(hStream, (operation){.destination = dst, .source = src, .size = ByteCount}));
    }
    move(dst, src, ByteCount);
    return leave(CUDA_SUCCESS);
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra) {
    enter();
    INSIST(!fake_cuda.no_kernels);
    return leave(enqueue(hStream, (operation){.source = *(uintptr_t *)kernelParams[0],
                                              .size = gridDimX,
                                              .entries = *(ww_scatter_entry **)kernelParams[1]}));
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
    enter();
    *phEvent = calloc(1, sizeof **phEvent);
    fake_cuda.live++;
    return leave(CUDA_SUCCESS);
}

CUresult cuEventDestroy(CUevent hEvent) {
    free(hEvent);
    fake_cuda.live--;
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
    enter();
    *hEvent = (struct CUevent_st){hStream, hStream ? hStream->queued : 0};
    return leave(CUDA_SUCCESS);
}

CUresult cuEventQuery(CUevent hEvent) {
    CUstream stream = hEvent->stream;
    if (!stream) {
        return cuStreamQuery(stream);
    }
    if (fake_cuda.faulty) {
        return CUDA_ERROR_UNKNOWN;
    }
    enter();
    CUresult result = stream->finished < hEvent->position ? CUDA_ERROR_NOT_READY : CUDA_SUCCESS;
    while (stream->finished < hEvent->position && !fake_cuda.stalled) {
        finish_one(stream);
    }
    return leave(result);
}

// NOLINTEND(misc-unused-parameters,readability-non-const-parameter)
