/* How the software NIC reaches GPU memory while kernels wait for it: by asynchronous copies to and
 * from pinned memory, which need no SM, on a stream whose priority keeps it apart from theirs. */
#include "nic.h"

#include "platform/symbols.h"

#include <cuda.h>
#include <string.h>

#define BOUNCE_SIZE (4 << 20)

#define FUNCTIONS(X)                                                                               \
    X(cuCtxGetDevice)                                                                              \
    X(cuCtxGetStreamPriorityRange)                                                                 \
    X(cuCtxSetCurrent)                                                                             \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuMemHostAlloc)                                                                              \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemcpyAsync)                                                                               \
    X(cuPointerGetAttribute)                                                                       \
    X(cuStreamCreateWithPriority)                                                                  \
    X(cuStreamSynchronize)                                                                         \
    X(cuThreadExchangeStreamCaptureMode)

static struct {
    FUNCTIONS(WW_SYMBOL_FIELD)
} driver;

/* These last as long as the process. */
static CUcontext context;
static CUstream stream;
static char *bounce;

#define MUST(call) must(driver.call, #call)

static void must(CUresult result, const char *call) {
    if (result != CUDA_SUCCESS) {
        soft_nic_abort("%s failed with CUDA error %d", call, result);
    }
}

static void bind_driver(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
#define BIND(name)                                                                                 \
    if (!WW_SYMBOL_BIND(driver, library, name)) {                                                  \
        soft_nic_abort("the CUDA driver lacks " #name);                                            \
    }
    FUNCTIONS(BIND)
}

/* A process that has not loaded the driver has no GPU memory. */
static bool has_driver(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    if (library) {
        pthread_once(&once, bind_driver);
        dlclose(library);
    }
    return library;
}

/* By a thread that is registering memory, and so has the GPU's context. */
static void ready_copies(void) {
    CUdevice device = 0;
    int least = 0;
    int greatest = 0;
    MUST(cuCtxGetDevice(&device));
    MUST(cuDevicePrimaryCtxRetain(&context, device));
    MUST(cuCtxGetStreamPriorityRange(&least, &greatest));
    MUST(cuStreamCreateWithPriority(&stream, CU_STREAM_NON_BLOCKING, greatest));
    MUST(cuMemHostAlloc((void **)&bounce, BOUNCE_SIZE, 0));
}

bool soft_nic_is_on_gpu(const void *memory) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    unsigned type = 0;
    bool on_gpu = has_driver() &&
                  driver.cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
                                               (CUdeviceptr)memory) == CUDA_SUCCESS &&
                  type == CU_MEMORYTYPE_DEVICE;
    if (on_gpu) {
        pthread_once(&once, ready_copies);
    }
    return on_gpu;
}

void soft_nic_gpu_copy(void *to, bool to_gpu, const void *from, bool from_gpu, size_t size) {
    MUST(cuCtxSetCurrent(context));
    /* Or the wait below would spoil a graph that another thread is capturing. */
    MUST(cuThreadExchangeStreamCaptureMode(&(CUstreamCaptureMode){CU_STREAM_CAPTURE_MODE_RELAXED}));
    for (size_t done = 0; done < size; done += BOUNCE_SIZE) {
        size_t piece = size - done < BOUNCE_SIZE ? size - done : BOUNCE_SIZE;
        if (from_gpu) {
            MUST(cuMemcpyAsync((CUdeviceptr)bounce, (CUdeviceptr)from + done, piece, stream));
        } else {
            memcpy(bounce, (const char *)from + done, piece);
        }
        if (to_gpu) {
            MUST(cuMemcpyAsync((CUdeviceptr)to + done, (CUdeviceptr)bounce, piece, stream));
        }
        MUST(cuStreamSynchronize(stream));
        if (!to_gpu) {
            memcpy((char *)to + done, bounce, piece);
        }
    }
}

/* For a thread that has the GPU's context. */
void soft_nic_gpu_pin(void *host_page, bool pinned) {
    if (has_driver()) {
        pinned ? MUST(cuMemHostRegister(host_page, PAGE, 0)) : MUST(cuMemHostUnregister(host_page));
    }
}
