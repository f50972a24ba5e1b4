/* What the environment says of the launcher that started this process. */
#ifndef WW_PLATFORM_LAUNCHER_H
#define WW_PLATFORM_LAUNCHER_H

#include "base/error.h"

/* Fails if a launcher started several processes and offers them no PMIx. */
ww_status ww_launcher_offers_pmix(bool *offers);

/* The processes that torchrun, mpirun or srun has put on this machine; 0 if none says. It asks the
 * launcher nothing, and so commits this process to nothing. */
int ww_launcher_local_count(void);

#endif
