/* The driver calls that the library binds, but that starting a heap does not need. */
#include "platform/cuda_driver.h"

#include <stdio.h>
#include <stdlib.h>

#define UNNEEDED(name)                                                                             \
    __attribute__((weak)) void unneeded_##name(void) __asm__(WW_STRINGIFY(name));                  \
    void unneeded_##name(void) {                                                                   \
        fputs("double: fake_switch.c lacks " #name "\n", stderr);                                  \
        abort();                                                                                   \
    }

// NOLINTBEGIN(misc-use-internal-linkage)
WW_CUDA_FUNCTIONS(UNNEEDED)
UNNEEDED(cuMemcpy2DAsync)
// NOLINTEND(misc-use-internal-linkage)
