/* One module holds every kernel, so that all are loaded before any can be waited for. */
#include "kernels/courier.cuh"
#include "kernels/crc32c.cuh"
#include "kernels/scatter.cuh"
