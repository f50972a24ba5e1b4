/* What the files that call libcufile share. */
#ifndef WW_PLATFORM_CUFILE_SYMBOLS_H
#define WW_PLATFORM_CUFILE_SYMBOLS_H

#include "platform/cufile_library.h"
#include "platform/symbols.h"

#include <cufile.h>
#include <pthread.h>

#define WW_CUFILE_FUNCTIONS(X)                                                                     \
    X(cuFileBatchIOCancel)                                                                         \
    X(cuFileBatchIOGetStatus)                                                                      \
    X(cuFileBatchIOSetUp)                                                                          \
    X(cuFileBatchIOSubmit)                                                                         \
    X(cuFileBufDeregister)                                                                         \
    X(cuFileBufRegister)                                                                           \
    X(cuFileDriverOpen)                                                                            \
    X(cuFileHandleDeregister)                                                                      \
    X(cuFileHandleRegister)                                                                        \
    X(cuFileRead)                                                                                  \
    X(cuFileReadAsync)                                                                             \
    X(cuFileStreamRegister)                                                                        \
    X(cuFileWrite)                                                                                 \
    X(cuFileWriteAsync)

/* All there from cuFile 1.15 on. */
#define WW_CUFILE_RECENT_FUNCTIONS(X)                                                              \
    X(cuFileGetParameterBool)                                                                      \
    X(cuFileGetParameterSizeT)                                                                     \
    X(cuFileGetStatsL3)                                                                            \
    X(cuFileGetStatsLevel)                                                                         \
    X(cuFileGetVersion)                                                                            \
    X(cuFileSetParameterSizeT)                                                                     \
    X(cuFileSetStatsLevel)                                                                         \
    X(cuFileStatsStart)

typedef struct ww_cufile_symbols {
    WW_CUFILE_FUNCTIONS(WW_SYMBOL_FIELD)
    WW_CUFILE_RECENT_FUNCTIONS(WW_SYMBOL_FIELD)
    bool recent;
    unsigned batch_size;
} ww_cufile_symbols;

/* Filled by ww_cufile_start, and constant from then on. */
extern ww_cufile_symbols ww_cufile;

/* Reads and writes share it and a probe owns it, so that the counters move for the probe alone. */
extern pthread_rwlock_t ww_cufile_quiet;

/* WW_OK, or a refusal that reads "cuFile <what>: <its words>". */
ww_status ww_cufile_check(CUfileError_t result, const char *what);

#endif
