#include "platform/verbs_library.h"

#include <pthread.h>

ww_verbs_library ww_ibv;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static ww_error outcome;

static ww_status bind_library(void) {
    void *library = dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "the RDMA library is missing (%s); install libibverbs1 and "
                       "ibverbs-providers, or rdma-core",
                       dlerror());
    }
#define BIND(name)                                                                                 \
    if (!WW_SYMBOL_BIND(ww_ibv, library, name)) {                                                  \
        return ww_fail(WW_ERR_UNAVAILABLE, "the RDMA library lacks " #name "; update rdma-core");  \
    }
    WW_VERBS_FUNCTIONS(BIND)
#undef BIND
    WW_SYMBOL_BIND(ww_ibv, library, ibv_reg_dmabuf_mr);
    return WW_OK;
}

static void load_once(void) {
    if (bind_library() != WW_OK) {
        outcome = *ww_error_last();
    }
}

ww_status ww_ibv_load(void) {
    pthread_once(&once, load_once);
    return ww_error_recall(&outcome);
}
