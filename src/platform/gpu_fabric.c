#include "platform/gpu_fabric.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "platform/cuda_driver.h"

#include <warpway/text.h>

_Static_assert(sizeof(ww_fabric_handle) == sizeof(CUlogicalEndpointFabricHandle),
               "a handle is the driver's");

#define FUNCTIONS(X)                                                                               \
    X(cuLogicalEndpointAddDevice)                                                                  \
    X(cuLogicalEndpointBindMem)                                                                    \
    X(cuLogicalEndpointCreate)                                                                     \
    X(cuLogicalEndpointDestroy)                                                                    \
    X(cuLogicalEndpointExport)                                                                     \
    X(cuLogicalEndpointGetLimits)                                                                  \
    X(cuLogicalEndpointIdRelease)                                                                  \
    X(cuLogicalEndpointIdReserve)                                                                  \
    X(cuLogicalEndpointImport)                                                                     \
    X(cuLogicalEndpointQuery)

WW_CUDA_EXTRA_TABLE(FUNCTIONS)

bool ww_fabric_is_built(void) {
    return true;
}

static CUlogicalEndpointProp describe(const ww_gpu_heap *gpu, int team, uint64_t size) {
    CUlogicalEndpointProp endpoint = {.type = team ? CU_LOGICAL_ENDPOINT_TYPE_MULTICAST
                                                   : CU_LOGICAL_ENDPOINT_TYPE_UNICAST,
                                      .size = size,
                                      .ipcHandleTypes = CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC};
    if (team) {
        endpoint.multicast.numDevices = (unsigned)team;
    } else {
        endpoint.unicast.device = gpu->device;
    }
    return endpoint;
}

static ww_status read_limits(cuuint64_t *alignment, cuuint64_t *most,
                             const CUlogicalEndpointProp *endpoint) {
    return ww_cuda_check(driver.cuLogicalEndpointGetLimits(alignment, most, endpoint),
                         "read the limits of a logical endpoint");
}

ww_status ww_fabric_prepare(ww_gpu_heap *gpu, int team) {
    if (missing_function()) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "the NVIDIA driver lacks %s; install one for CUDA 13.3 or newer",
                       missing_function());
    }
    int supported = 0;
    ww_cuda.cuDeviceGetAttribute(&supported,
                                 team ? CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_MULTICAST_SUPPORTED
                                      : CU_DEVICE_ATTRIBUTE_LOGICAL_ENDPOINT_UNICAST_SUPPORTED,
                                 gpu->device);
    if (!supported) {
        return ww_fail(
            WW_ERR_UNAVAILABLE,
            "the GPU offers no %slogical endpoints, which need SM100 and an NVLink fabric",
            team ? "multicast " : "");
    }
    CUlogicalEndpointProp endpoint = describe(gpu, team, gpu->granularity);
    cuuint64_t alignment = 0;
    cuuint64_t most = 0;
    WW_TRY(read_limits(&alignment, &most, &endpoint));
    /* A trial, so that the heap itself is not refused for want of an IMEX channel. */
    ww_gpu_heap fitted = *gpu;
    fitted.more_handle_types = CU_MEM_HANDLE_TYPE_FABRIC;
    ww_vmm_handle trial = 0;
    if (ww_vmm_create(&trial, &fitted, fitted.granularity) != WW_OK) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "memory cannot be shared over the fabric; is an IMEX channel set up? (%s)",
                       ww_error_message());
    }
    ww_vmm_release(trial);
    fitted.granularity = ww_max(fitted.granularity, alignment);
    *gpu = fitted;
    return WW_OK;
}

ww_status ww_fabric_reserve_ids(uint32_t *first, uint32_t count) {
    return ww_cuda_check(driver.cuLogicalEndpointIdReserve(first, count),
                         "reserve ids for logical endpoints");
}

void ww_fabric_release_ids(uint32_t first, uint32_t count) {
    driver.cuLogicalEndpointIdRelease(first, count);
}

ww_status ww_fabric_create(ww_fabric_handle *handle, uint32_t id, const ww_gpu_heap *gpu, int team,
                           uint64_t size) {
    CUlogicalEndpointProp endpoint = describe(gpu, team, size);
    cuuint64_t alignment = 0;
    cuuint64_t most = 0;
    WW_TRY(read_limits(&alignment, &most, &endpoint));
    if (size > most) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "a logical endpoint holds %s and the heap needs %s; lower WARPWAY_HEAP_SIZE",
                       ww_size_format(most).text, ww_size_format(size).text);
    }
    WW_TRY(
        ww_cuda_check(driver.cuLogicalEndpointCreate(id, &endpoint), "create a logical endpoint"));
    CUresult result =
        driver.cuLogicalEndpointExport(handle, id, CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC);
    if (result != CUDA_SUCCESS) {
        ww_fabric_destroy(id);
    }
    return ww_cuda_check(result, "export a logical endpoint");
}

ww_status ww_fabric_import(uint32_t id, const ww_fabric_handle *handle) {
    return ww_cuda_check(
        driver.cuLogicalEndpointImport(id, handle, CU_LOGICAL_ENDPOINT_IPC_HANDLE_TYPE_FABRIC),
        "import a logical endpoint");
}

void ww_fabric_destroy(uint32_t id) {
    driver.cuLogicalEndpointDestroy(id);
}

ww_status ww_fabric_join(uint32_t id, const ww_gpu_heap *gpu) {
    return ww_cuda_check(driver.cuLogicalEndpointAddDevice(id, gpu->device),
                         "join a multicast logical endpoint");
}

ww_status ww_fabric_await(uint32_t id, double seconds) {
    for (ww_wait wait = {0};; ww_pause(wait.seconds)) {
        int ready = 0;
        WW_TRY(ww_cuda_check(driver.cuLogicalEndpointQuery(id, 1, &ready),
                             "construct a logical endpoint"));
        if (ready) {
            return WW_OK;
        }
        if (ww_waited(&wait) > seconds) {
            return ww_fail(WW_ERR_TIMEOUT,
                           "a logical endpoint was not ready in %g s; is the IMEX daemon running?",
                           seconds);
        }
    }
}

ww_status ww_fabric_bind(uint32_t id, const ww_gpu_heap *gpu, ww_vmm_handle memory, uint64_t size) {
    return ww_cuda_check(driver.cuLogicalEndpointBindMem(id, gpu->device, 0, memory, 0, size, 0),
                         "bind the heap to a logical endpoint");
}
