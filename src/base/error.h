/* Failures: each is recorded for the calling thread and returned as a status. */
#ifndef WW_BASE_ERROR_H
#define WW_BASE_ERROR_H

#include <errno.h>
#include <warpway/base.h>

typedef struct ww_error {
    ww_status status;
    int native;
    char message[1536];
} ww_error;

/* For a tensor name or key in a message, so that a long one leaves room for the cause. */
#define WW_QUOTED "\"%.200s\""

#define WW_TRY(call)                                                                               \
    do {                                                                                           \
        ww_status tried = (call);                                                                  \
        if (tried != WW_OK) {                                                                      \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

/* These are macros so that compilers and analysers see which status comes back. The arguments may
 * include ww_error_message(), to put a failure in context. */
#define ww_fail(status, ...) ww_fail_native(status, 0, __VA_ARGS__)
#define ww_fail_native(status, native, ...) (ww_error_set(status, native, __VA_ARGS__), (status))
#define ww_fail_memory() ww_fail(WW_ERR_NO_MEMORY, "out of host memory")

#define WW_REQUIRE(pointer)                                                                        \
    do {                                                                                           \
        if (!(pointer)) {                                                                          \
            return ww_fail(WW_ERR_INVALID, "%s: %s is NULL", __func__, #pointer);                  \
        }                                                                                          \
    } while (0)

void ww_error_set(ww_status status, int native, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

void ww_error_set_system(ww_status status, int number, const char *path, const char *action);

/* "path: cannot <action>: <errno text>", with the status that suits the errno. */
static inline ww_status ww_fail_system(int number, const char *path, const char *action) {
    ww_status status = WW_ERR_IO;
    if (number == ENOENT) {
        status = WW_ERR_NOT_FOUND;
    } else if (number == ENOMEM) {
        status = WW_ERR_NO_MEMORY;
    }
    ww_error_set_system(status, number, path, action);
    return status;
}

/* This thread's last failure; copy it to carry it to another thread. */
ww_error *ww_error_last(void);

/* Makes a kept failure this thread's last, if it is one, and returns its status. */
static inline ww_status ww_error_recall(const ww_error *kept) {
    ww_status status = kept->status;
    if (status != WW_OK) {
        *ww_error_last() = *kept;
    }
    return status;
}

#endif
