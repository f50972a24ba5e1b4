/* Stands in for gpu.c in a build without nvcc. */
#include "nic.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters)

bool soft_nic_is_on_gpu(const void *memory) {
    return false;
}

void soft_nic_gpu_copy(void *to, bool to_gpu, const void *from, bool from_gpu, size_t size) {
    soft_nic_abort("this build has no GPU support");
}

void soft_nic_gpu_pin(void *host_page, bool pinned) {
}

// NOLINTEND(misc-unused-parameters)
