#ifndef WW_BASE_THREAD_H
#define WW_BASE_THREAD_H

#include "base/error.h"

#include <pthread.h>

/* The thread blocks every signal, which leaves the application's signals to its own threads. */
ww_status ww_thread_start(pthread_t *thread, void *(*run)(void *), void *argument);

#endif
