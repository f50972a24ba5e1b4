/* One module holds every kernel, so that all are loaded before any can be waited for. */
#include "kernels/cast.cuh"
#include "kernels/courier.cuh"
#include "kernels/crc32c.cuh"
#include "kernels/pack.cuh"
#include "kernels/quantise.cuh"
#include "kernels/scatter.cuh"
#include "kernels/unpack.cuh"
