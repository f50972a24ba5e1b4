#include "platform/launcher.h"

#include <stdlib.h>
#include <string.h>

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
                       "torchrun started %ld processes, and offers them no PMIx; in Python, call "
                       "torch.distributed.init_process_group first; else give the heap an "
                       "all-gather function, or use mpirun",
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

/* "4(x2),3" is four tasks on each of two nodes, and three on the next. */
static long slurm_local_count(void) {
    long node = number_in("SLURM_NODEID");
    for (const char *entry = getenv("SLURM_STEP_TASKS_PER_NODE"); entry;) {
        char *rest = NULL;
        long tasks = strtol(entry, &rest, 10);
        node -= strncmp(rest, "(x", 2) == 0 ? strtol(rest + 2, NULL, 10) : 1;
        if (node < 0) {
            return tasks;
        }
        entry = strchr(rest, ',');
        entry = entry ? entry + 1 : NULL;
    }
    return 0;
}

int ww_launcher_local_count(void) {
    /* Innermost first, as one launcher may have started another. */
    long count = number_in("LOCAL_WORLD_SIZE");
    count = count ? count : number_in("OMPI_COMM_WORLD_LOCAL_SIZE");
    count = count ? count : number_in("MPI_LOCALNRANKS");
    return (int)(count ? count : slurm_local_count());
}
