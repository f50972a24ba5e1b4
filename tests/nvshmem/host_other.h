#ifndef TESTS_NVSHMEM_HOST_OTHER_H
#define TESTS_NVSHMEM_HOST_OTHER_H

#include <warpway/base.h>

/* Works only if that translation unit sees the caller's job. */
WW_API long sum_in_other_unit(long mine);

#endif
