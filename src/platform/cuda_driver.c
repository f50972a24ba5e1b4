#include "platform/cuda_driver.h"

#include <pthread.h>
#include <unistd.h>

ww_cuda_driver ww_cuda;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static ww_error outcome;
static pid_t loaded_by;

static ww_status fail_forked(void) {
    return ww_fail(WW_ERR_FORKED, "CUDA was started before this process was forked and cannot be "
                                  "used in it; start workers with spawn instead of fork");
}

static ww_status bind_and_start(void) {
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return ww_fail(WW_ERR_UNAVAILABLE, "no NVIDIA driver was found (%s)", dlerror());
    }
#define BIND(name)                                                                                 \
    if (!WW_SYMBOL_BIND(ww_cuda, library, name)) {                                                 \
        return ww_fail(WW_ERR_UNAVAILABLE, "the NVIDIA driver lacks " #name "; update it");        \
    }
    WW_CUDA_FUNCTIONS(BIND)
#undef BIND
    CUresult result = ww_cuda.cuInit(0);
    /* This is how cuInit answers when another library started CUDA in the parent. */
    if (result == CUDA_ERROR_NOT_INITIALIZED) {
        return fail_forked();
    }
    if (result != CUDA_SUCCESS) {
        return ww_fail_native(WW_ERR_UNAVAILABLE, (int)result, "CUDA does not start: %s",
                              ww_cuda_describe(result));
    }
    return WW_OK;
}

static void load_once(void) {
    loaded_by = getpid();
    if (bind_and_start() != WW_OK) {
        outcome = *ww_error_last();
    }
}

ww_status ww_cuda_load(void) {
    pthread_once(&once, load_once);
    WW_TRY(ww_error_recall(&outcome));
    return loaded_by == getpid() ? WW_OK : fail_forked();
}

const char *ww_cuda_describe(CUresult result) {
    const char *text = NULL;
    ww_cuda.cuGetErrorString(result, &text);
    return text ? text : "unknown CUDA error";
}

ww_status ww_cuda_check(CUresult result, const char *action) {
    if (result == CUDA_SUCCESS) {
        return WW_OK;
    }
    ww_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? WW_ERR_NO_MEMORY : WW_ERR_GPU;
    return ww_fail_native(status, (int)result, "cannot %s: %s (CUDA error %d)", action,
                          ww_cuda_describe(result), (int)result);
}
