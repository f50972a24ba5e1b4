#include "platform/launcher.h"

#include <stdlib.h>

static long number_in(const char *variable) {
    const char *text = getenv(variable);
    return text ? strtol(text, NULL, 10) : 0;
}

ww_status ww_launcher_offers_pmix(bool *offers) {
    /* torchrun's workers inherit the variables of whatever started torchrun, so it comes first. */
    bool torchrun = getenv("TORCHELASTIC_RUN_ID") != NULL;
    *offers = !torchrun && getenv("PMIX_NAMESPACE");
    if (torchrun && number_in("WORLD_SIZE") > 1) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "torchrun started %ld processes, and offers them no PMIx; start the heap "
                       "from torch.distributed or your own all-gather function, or use mpirun",
                       number_in("WORLD_SIZE"));
    }
    if (torchrun || *offers) {
        return WW_OK;
    }
    if (number_in("SLURM_STEP_NUM_TASKS") > 1) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "srun started %ld tasks, and offers them no PMIx; use srun --mpi=pmix",
                       number_in("SLURM_STEP_NUM_TASKS"));
    }
    if (number_in("PMI_SIZE") > 1) {
        return ww_fail(WW_ERR_UNAVAILABLE,
                       "the launcher started %ld processes, and offers them PMI but no PMIx; use "
                       "Open MPI's mpirun, or start the heap from your own all-gather function",
                       number_in("PMI_SIZE"));
    }
    return WW_OK;
}
