/* Stands in for pmix.c in a build without PMIx's header. A job of one still runs. */
#include "platform/launcher.h"
#include "platform/pmix.h"

#include <string.h>

ww_status ww_pmix_describe(ww_launch *launch) {
    bool offered;
    WW_TRY(ww_launcher_offers_pmix(&offered));
    if (offered) {
        return ww_fail(WW_ERR_UNAVAILABLE, "this build cannot start a heap under mpirun or srun; "
                                           "install libpmix-dev and build again");
    }
    *launch = (ww_launch){.count = 1, .local_count = 1};
    return WW_OK;
}

ww_status ww_pmix_all_gather(void *all, const void *mine, size_t size, double timeout) {
    (void)timeout;
    ww_launch launch;
    WW_TRY(ww_pmix_describe(&launch));
    memmove(all, mine, size);
    return WW_OK;
}
