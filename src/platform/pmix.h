/* The launcher (mpirun, srun), through PMIx, which is loaded on first use. */
#ifndef WW_PLATFORM_PMIX_H
#define WW_PLATFORM_PMIX_H

#include "base/error.h"

typedef struct ww_launch {
    int rank;
    int count;
    int local_rank;
    int local_count;
} ww_launch;

/* With no launcher, a job of one. Fails if a launcher started several processes but offers no PMIx,
 * since each would otherwise run alone. */
ww_status ww_pmix_describe(ww_launch *launch);

/* Past `timeout`, fails naming the rank that has not come. */
ww_status ww_pmix_all_gather(void *all, const void *mine, size_t size, double timeout);

#endif
