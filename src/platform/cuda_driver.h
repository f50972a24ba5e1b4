/* The CUDA driver, loaded on first use. */
#ifndef WW_PLATFORM_CUDA_DRIVER_H
#define WW_PLATFORM_CUDA_DRIVER_H

#include "base/error.h"
#include "platform/symbols.h"

#include <cuda.h>

#define WW_CUDA_FUNCTIONS(X)                                                                       \
    X(cuCtxPopCurrent)                                                                             \
    X(cuCtxPushCurrent)                                                                            \
    X(cuDeviceGet)                                                                                 \
    X(cuDeviceGetAttribute)                                                                        \
    X(cuDeviceGetCount)                                                                            \
    X(cuDeviceGetName)                                                                             \
    X(cuDeviceGetPCIBusId)                                                                         \
    X(cuDeviceGetUuid)                                                                             \
    X(cuDevicePrimaryCtxRelease)                                                                   \
    X(cuDevicePrimaryCtxRetain)                                                                    \
    X(cuDeviceTotalMem)                                                                            \
    X(cuDriverGetVersion)                                                                          \
    X(cuEventCreate)                                                                               \
    X(cuEventDestroy)                                                                              \
    X(cuEventQuery)                                                                                \
    X(cuEventRecord)                                                                               \
    X(cuGetErrorString)                                                                            \
    X(cuInit)                                                                                      \
    X(cuLaunchKernel)                                                                              \
    X(cuMemAlloc)                                                                                  \
    X(cuMemFree)                                                                                   \
    X(cuMemGetInfo)                                                                                \
    X(cuMemHostGetDevicePointer)                                                                   \
    X(cuMemHostRegister)                                                                           \
    X(cuMemHostUnregister)                                                                         \
    X(cuMemcpyAsync)                                                                               \
    X(cuModuleGetFunction)                                                                         \
    X(cuModuleLoadData)                                                                            \
    X(cuModuleUnload)                                                                              \
    X(cuPointerGetAttributes)                                                                      \
    X(cuStreamCreate)                                                                              \
    X(cuStreamDestroy)                                                                             \
    X(cuStreamIsCapturing)                                                                         \
    X(cuStreamQuery)                                                                               \
    X(cuStreamWaitEvent)                                                                           \
    X(cuThreadExchangeStreamCaptureMode)

typedef struct ww_cuda_driver {
    WW_CUDA_FUNCTIONS(WW_SYMBOL_FIELD)
} ww_cuda_driver;

/* Filled by ww_cuda_load, and constant from then on. */
extern ww_cuda_driver ww_cuda;

ww_status ww_cuda_load(void);

const char *ww_cuda_describe(CUresult result);

/* WW_OK, or a failure that reads "cannot <action>: <the driver's words>". */
ww_status ww_cuda_check(CUresult result, const char *action);

#endif
