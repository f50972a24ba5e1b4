#include "platform/gpu_multicast.h"

#include "base/numbers.h"
#include "platform/cuda_driver.h"

#define FUNCTIONS(X)                                                                               \
    X(cuMulticastAddDevice)                                                                        \
    X(cuMulticastBindMem)                                                                          \
    X(cuMulticastCreate)                                                                           \
    X(cuMulticastGetGranularity)                                                                   \
    X(cuMulticastUnbind)

WW_CUDA_EXTRA_TABLE(FUNCTIONS)

static CUmulticastObjectProp describe(int team, uint64_t size) {
    return (CUmulticastObjectProp){.numDevices = (unsigned)team,
                                   .size = size,
                                   .handleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR};
}

ww_status ww_multicast_prepare(ww_gpu_heap *gpu, int team) {
    if (missing_function()) {
        return ww_fail(WW_ERR_UNAVAILABLE, "the NVIDIA driver lacks %s; update it",
                       missing_function());
    }
    CUmulticastObjectProp object = describe(team, gpu->granularity);
    size_t granularity = 0;
    WW_TRY(ww_cuda_check(
        driver.cuMulticastGetGranularity(&granularity, &object, CU_MULTICAST_GRANULARITY_MINIMUM),
        "read the page size of multicast"));
    gpu->granularity = ww_max(gpu->granularity, granularity);
    return WW_OK;
}

ww_status ww_multicast_create(ww_vmm_handle *object, int team, uint64_t size) {
    CUmulticastObjectProp properties = describe(team, size);
    CUmemGenericAllocationHandle created = 0;
    WW_TRY(ww_cuda_check(driver.cuMulticastCreate(&created, &properties),
                         "create a multicast object"));
    *object = created;
    return WW_OK;
}

ww_status ww_multicast_join(ww_vmm_handle object, const ww_gpu_heap *gpu) {
    return ww_cuda_check(driver.cuMulticastAddDevice(object, gpu->device),
                         "join a multicast object");
}

ww_status ww_multicast_bind(ww_vmm_handle object, ww_vmm_handle memory, uint64_t size) {
    return ww_cuda_check(driver.cuMulticastBindMem(object, 0, memory, 0, size, 0),
                         "bind the heap to a multicast object");
}

void ww_multicast_unbind(ww_vmm_handle object, const ww_gpu_heap *gpu, uint64_t size) {
    driver.cuMulticastUnbind(object, gpu->device, 0, size);
}
