/* The kernels that move a KV store's bytes. */
#include "kernels/fetch.cuh"
#include "kernels/kv_copy.cuh"
#include "kernels/tokens.cuh"
