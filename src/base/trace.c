#include "base/trace.h"

#ifdef WARPWAY_HAS_NVTX
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name), 0)
#define nvtxRangePop()
#endif

int ww_trace_push(const char *name) {
    return nvtxRangePushA(name);
}

void ww_trace_pop(const int *scope) {
    (void)scope;
    nvtxRangePop();
}
