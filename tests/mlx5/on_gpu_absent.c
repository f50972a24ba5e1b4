/* Stands in for on_gpu.cu in a build without nvcc, or with a sanitizer. */
#include "issuers.h"

static const char *prepare(void) {
    return "this build has no kernels";
}

const issuers gpu_issuers = {.device = "cuda", .prepare = prepare};
