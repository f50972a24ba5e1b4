/* What the .cu files give to gpu.c. */
#ifndef KERNELS_H
#define KERNELS_H

#include "litmus.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Takes (ww_pe, script *, actor). */
const void *script_kernel(void);
/* Takes (ww_pe, litmus, verdict *). */
const void *litmus_kernel(void);
unsigned smem_ask(int amount);

#ifdef __cplusplus
}
#endif

#endif
