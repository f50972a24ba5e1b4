/* The list of delivery.h, in pinned memory. */
#ifndef WARPWAY_DETAIL_ERRAND_H
#define WARPWAY_DETAIL_ERRAND_H

#include <warpway/detail/layout.h>

#define WWI_ERRANDS 1024

typedef struct wwi_errand {
    uint64_t offset;
    uint64_t operand; /* in a put or get, where the GPU sees the bytes in pinned memory */
    uint64_t expected;
    uint32_t size;
    uint16_t op;
    uint16_t atomic;
} wwi_errand;

typedef struct wwi_errands {
    uint32_t posted;
    uint32_t overdue; /* the library's kernel has not started */
    uint32_t padding[30];
    uint32_t done;
    uint32_t started; /* these two count the launches of that kernel */
    uint32_t ended;
    uint32_t more_padding[29];
    wwi_errand errands[WWI_ERRANDS];
    uint64_t results[WWI_ERRANDS];
} wwi_errands;

#endif
