#include "platform/mlx5_library.h"

#include <pthread.h>

ww_mlx5_library ww_mlx5dv;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static ww_error outcome;

static ww_status bind_library(void) {
    void *library = dlopen("libmlx5.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "the mlx5 library is missing (%s); install ibverbs-providers, or rdma-core",
                       dlerror());
    }
#define BIND(name)                                                                                 \
    if (!WW_SYMBOL_BIND(ww_mlx5dv, library, name)) {                                               \
        return ww_fail(WW_ERR_UNAVAILABLE, "the mlx5 library lacks " #name "; update rdma-core");  \
    }
    WW_MLX5_FUNCTIONS(BIND)
#undef BIND
    return WW_OK;
}

static void load_once(void) {
    if (bind_library() != WW_OK) {
        outcome = *ww_error_last();
    }
}

ww_status ww_mlx5dv_load(void) {
    pthread_once(&once, load_once);
    return ww_error_recall(&outcome);
}
