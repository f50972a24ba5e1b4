#include "steps.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Takes the C library's place for this program's own code. */
#define STEP(type, name, ...)                                                                      \
    type step_##name(__VA_ARGS__) __asm__(#name);                                                  \
    type step_##name(__VA_ARGS__)

#define MOST_UNFLUSHED 64

step_log steps;
static step_plan plan;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static ino_t unflushed_files[MOST_UNFLUSHED];
static atomic_bool unflushed_shard_name;

void plan_steps(step_plan next) {
    plan = next;
    steps = (step_log){0};
    unflushed_shard_name = false;
    memset(unflushed_files, 0, sizeof unflushed_files);
}

static bool passes(void) {
    int step = ++steps.count;
    if (plan.at == 0 || step < plan.at || (step > plan.at && !plan.lasting)) {
        return true;
    }
    if (plan.run) {
        plan.run();
        return true;
    }
    errno = plan.error;
    return false;
}

/* Returns whether it is a folder. */
static bool mark(int descriptor, bool flushed) {
    struct stat state = {0};
    fstat(descriptor, &state);
    pthread_mutex_lock(&lock);
    for (int i = 0; i < MOST_UNFLUSHED; i++) {
        unflushed_files[i] = unflushed_files[i] == state.st_ino ? 0 : unflushed_files[i];
    }
    for (int i = 0; i < MOST_UNFLUSHED && !flushed; i++) {
        if (!unflushed_files[i]) {
            unflushed_files[i] = state.st_ino;
            break;
        }
    }
    pthread_mutex_unlock(&lock);
    return S_ISDIR(state.st_mode);
}

static bool is_shard(const char *name) {
    return strstr(name, ".safetensors") != NULL;
}

// NOLINTBEGIN(misc-use-internal-linkage)
STEP(int, openat, int folder, const char *name, int flags, ...) {
    va_list rest;
    va_start(rest, flags);
    mode_t mode = flags & O_CREAT ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    if (flags & O_CREAT && is_shard(name)) {
        unflushed_shard_name = true;
    }
    return !(flags & O_CREAT) || passes() ? (int)syscall(SYS_openat, folder, name, flags, mode)
                                          : -1;
}

STEP(int, mkdir, const char *path, mode_t mode) {
    return passes() ? mkdirat(AT_FDCWD, path, mode) : -1;
}

STEP(ssize_t, pwrite, int descriptor, const void *data, size_t size, off_t offset) {
    mark(descriptor, false);
    return passes() ? syscall(SYS_pwrite64, descriptor, data, size, offset) : -1;
}

STEP(ssize_t, sendfile, int to, int from, off_t *offset, size_t size) {
    mark(to, false);
    return passes() ? syscall(SYS_sendfile, to, from, offset, size) : -1;
}

STEP(int, fchmod, int descriptor, mode_t mode) {
    return passes() ? (int)syscall(SYS_fchmod, descriptor, mode) : -1;
}

static int flush(long call, int descriptor) {
    if (!passes()) {
        return -1;
    }
    if (mark(descriptor, true)) {
        steps.unflushed_rename = unflushed_shard_name = false;
    }
    return plan.no_flushes ? 0 : (int)syscall(call, descriptor);
}

STEP(int, fsync, int descriptor) {
    return flush(SYS_fsync, descriptor);
}

STEP(int, fdatasync, int descriptor) {
    return flush(SYS_fdatasync, descriptor);
}

STEP(int, renameat, int from_folder, const char *from, int to_folder, const char *to) {
    if (!passes()) {
        return -1;
    }
    pthread_mutex_lock(&lock);
    steps.premature += unflushed_shard_name || memcmp(unflushed_files, (ino_t[MOST_UNFLUSHED]){0},
                                                      sizeof unflushed_files) != 0;
    pthread_mutex_unlock(&lock);
    steps.unflushed_rename = true;
    return (int)syscall(SYS_renameat2, from_folder, from, to_folder, to, 0);
}

STEP(int, linkat, int from_folder, const char *from, int to_folder, const char *to, int flags) {
    if (plan.no_links) {
        errno = EPERM;
        return -1;
    }
    unflushed_shard_name = true;
    return passes() ? (int)syscall(SYS_linkat, from_folder, from, to_folder, to, flags) : -1;
}

STEP(int, unlinkat, int folder, const char *name, int flags) {
    if (!passes()) {
        return -1;
    }
    steps.premature += is_shard(name) && steps.unflushed_rename;
    return (int)syscall(SYS_unlinkat, folder, name, flags);
}
// NOLINTEND(misc-use-internal-linkage)
