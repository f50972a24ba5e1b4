#include "base/thread.h"

#include <signal.h>
#include <string.h>

ww_status ww_thread_start(pthread_t *thread, void *(*run)(void *), void *argument) {
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    int error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    if (error) {
        return ww_fail_native(WW_ERR_NO_MEMORY, error,
                              "cannot start a thread: %s; is the process limit reached?",
                              strerror(error));
    }
    pthread_setname_np(*thread, "warpway");
    return WW_OK;
}
